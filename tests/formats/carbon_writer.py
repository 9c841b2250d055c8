"""Writes CarbonData V3 files: numeric tables, and single pages that no golden file has."""

import struct
from typing import NamedTuple

import numpy as np
import pyarrow as pa

PAGE_ROWS = 32_000
STRING, INT, LONG, DOUBLE, DECIMAL, TIMESTAMP, DATE = 0, 2, 3, 4, 5, 6, 7
ARRAY, STRUCT, VARCHAR, MAP, BINARY = 20, 21, 22, 23, 26
# For each NumPy type: its id in the header, and in a descriptor.
NUMERIC = {"i1": (25, 14), "i2": (1, 4), "i4": (2, 5), "i8": (3, 7), "f4": (24, 6), "f8": (4, 8)}
INTEGER_STORAGE = {1: 14, 2: 4, 3: 16, 4: 5, 8: 7}  # By width.


class Page(NamedTuple):
    plain: bytes
    rows: int
    encoders: tuple = ()
    descriptor: bytes | None = None
    nulls: bytes = b""
    row_ids: bytes = b""
    runs: bytes = b""
    compressed: bytes | None = None
    """Stored in place of the compressed `plain`."""


class Chunk(NamedTuple):
    pages: list
    dictionary: dict | None = None
    """Values by key."""
    long_values: bool = False


class I64(int):
    pass


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def thrift(value):
    """The type and the bytes of a value in the compact protocol. A dict is a struct."""
    match value:
        case bool():
            return 2 - value, b""
        case int():
            return 6 if isinstance(value, I64) else 5, varint(value << 1 ^ value >> 63)
        case bytes():
            return 8, varint(len(value)) + value
        case list():
            items = [thrift(item) for item in value]
            kind = items[0][0] if items else 5
            head = bytes([min(len(items), 15) << 4 | kind])
            count = varint(len(items)) if len(items) >= 15 else b""
            return 9, head + count + b"".join(data for _, data in items)
    out, last = b"", 0
    for field, item in sorted(value.items()):
        if item is not None:
            kind, data = thrift(item)
            out += bytes([field - last << 4 | kind]) + data
            last = field
    return 12, out + b"\0"


def compress(data, codec):
    return pa.compress(data, codec, asbytes=True) if pa.Codec.is_available(codec) else data


def bitmap(bits):
    return np.packbits(bits, bitorder="little").tobytes().rstrip(b"\0")


def with_lengths(values, width=2):
    return b"".join(len(value).to_bytes(width) + value for value in values)


def descriptor(logical=15, storage=15, *, role=4, places=0, maximum=b""):
    fields = struct.pack(">BBiiBix", logical, role, -1, -1, storage, places)
    statistics = maximum * 2 + bytes(8) if maximum else b""
    return with_lengths([b"c"]) + fields + statistics + with_lengths([b"snappy"])


def column(name, kind, children=0, *, decimal=(-1, -1), ordinal=0, hidden=False, dimension=True):
    precision, scale = decimal
    fields = {1: kind, 2: name.encode(), 3: name.encode(), 5: [], 6: dimension, 8: scale}
    return fields | {9: precision, 10: children, 14: hidden, 16: ordinal}


def number_page(values, nulls=None):
    """Integers get the narrowest storage, of themselves or of deltas, as from the real writer."""
    logical = NUMERIC[values.dtype.str[1:]][1]
    maximum = values.max(keepdims=True).astype(values.dtype.newbyteorder(">")).tobytes()
    encoder, storage, plain = 6, logical, values.tobytes()
    if values.dtype.kind == "i":
        low, high = int(values.min()), int(values.max())
        width, encoder = min(
            (width, encoder)
            for width in INTEGER_STORAGE
            for encoder, reach in {7: max(high, ~low), 8: high - low}.items()
            if reach < 1 << 8 * width - 1
        )
        stored = values.astype(np.int64) if encoder == 7 else high - values.astype(np.int64)
        octets = stored.view(np.uint8).reshape(-1, 8)[:, :width]
        storage = INTEGER_STORAGE[width]
        plain = (octets[:, ::-1] if width == 3 else octets).tobytes()
    described = descriptor(logical, storage, maximum=maximum)
    return Page(plain, len(values), (encoder,), described, b"" if nulls is None else bitmap(nulls))


def _chunk(chunk, codec):
    infos, bodies = [], []
    for page in chunk.pages:
        data = page.compressed or compress(page.plain, codec)
        bodies.append(data + page.row_ids + page.runs)
        infos.append(
            {
                1: {1: 1, 2: I64(len(page.plain)), 3: I64(len(data)), 4: codec.encode()},
                2: False,
                3: len(data),
                4: len(page.row_ids),
                5: len(page.runs),
                6: {1: False, 2: compress(page.nulls, codec)},
                8: list(page.encoders),
                9: [page.descriptor] if page.descriptor else [],
                10: {1: [bytes(8)], 2: [bytes(8)]},
                11: page.rows,
            }
        )
    sizes = [len(body) for body in bodies]
    metadata = {1: infos, 2: np.cumsum([0, *sizes])[:-1].tolist(), 3: sizes}
    if chunk.dictionary is not None:
        keys = sorted(chunk.dictionary)
        role, width = (8, 4) if chunk.long_values else (2, 2)
        metadata[4] = {
            1: {1: [6], 2: [descriptor(role=role)]},
            2: compress(with_lengths([chunk.dictionary[key] for key in keys], width), codec),
            3: compress(bitmap(np.bincount(keys) > 0), codec),
        }
    return thrift(metadata)[1], b"".join(bodies)


def carbon_file(columns, blocklets, codec="snappy", *, header=None, page_rows=True):
    """Each blocklet is a list with a `Chunk` for each column."""
    out = bytearray(thrift({1: 3, 2: columns, 3: True} | (header or {}))[1])
    infos = []
    for chunks in blocklets:
        offsets, sizes = [], []
        for chunk in chunks:
            metadata, body = _chunk(chunk, codec)
            offsets.append(I64(len(out)))
            sizes.append(len(metadata))
            out += metadata + body
        rows = [page.rows for page in chunks[0].pages]
        info = {1: sum(rows), 2: offsets, 3: sizes, 4: offsets[0], 5: I64(len(out)), 6: len(rows)}
        infos.append(info | {7: rows if page_rows else None})
    footer = thrift({1: I64(sum(info[1] for info in infos)), 4: infos})[1]
    return bytes(out + footer + len(out).to_bytes(8))


def numeric_file(arrays, codec="snappy", *, page=PAGE_ROWS, blocklet=32 * PAGE_ROWS, **options):
    """`arrays` maps names to NumPy arrays, whose masked values become nulls."""
    columns = [
        column(name, NUMERIC[values.dtype.str[1:]][0], ordinal=ordinal, dimension=False)
        for ordinal, (name, values) in enumerate(arrays.items())
    ]

    def chunk(values):
        parts = (values[start : start + page] for start in range(0, len(values), page))
        return Chunk([number_page(np.ma.getdata(part), np.ma.getmaskarray(part)) for part in parts])

    rows = len(next(iter(arrays.values())))
    blocklets = [
        [chunk(values[start : start + blocklet]) for values in arrays.values()]
        for start in range(0, rows, blocklet)
    ]
    return carbon_file(columns, blocklets, codec, **options)
