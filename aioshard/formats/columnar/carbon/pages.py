"""A chunk's pages, and the parts that pages of any type have: null bitmap, runs and row ids."""

from typing import NamedTuple

import numpy as np

from aioshard.errors import CorruptError
from aioshard.formats.columnar import thrift
from aioshard.formats.columnar.carbon.arrays import Mask, Values
from aioshard.formats.columnar.carbon.compressors import Octets, decompress
from aioshard.formats.columnar.carbon.errors import unsupported
from aioshard.formats.columnar.thrift import Struct, get, get_list

DICTIONARY = 0
DIRECT, INTEGRAL, DELTA_INTEGRAL, FLOATING, DELTA_FLOATING = 6, 7, 8, 11, 13
LONG_LENGTHS = {14, 15}
GLOBAL_DICTIONARY = "a global dictionary (table-wide DICTIONARY encoding)"

_DESCRIBED = {DIRECT, INTEGRAL, DELTA_INTEGRAL, FLOATING, DELTA_FLOATING}
_KNOWN = {DICTIONARY, 2, 3, 5} | _DESCRIBED | LONG_LENGTHS
_REFUSED = {1: "DELTA", 4: "BIT_PACKED", 9: "RLE_INTEGRAL", 10: "DIRECT_STRING", 12: "BOOL_BYTE"}
_SPARE_ENTRIES = 1 << 16
_EMPTY_SNAPPY = b"\0"


class Page(NamedTuple):
    rows: int
    """Unreliable below the top level."""
    encoders: list[int]
    descriptor: bytes | None
    """Only a described page has one; the others are byte pages."""
    compressor: bytes
    data: memoryview
    row_ids: memoryview
    runs: memoryview
    null_bitmap: bytes

    def plain(self, most: int) -> Octets:
        return decompress(self.compressor, self.data, most)

    def entries(self, count: int, width: int, padded: bool = False) -> Octets:
        """The bytes of `count` entries. If `padded`, the writer's spare capacity may follow."""
        size = count * width
        plain = self.plain(2 * size + _SPARE_ENTRIES * width if padded else size)
        if len(plain) < size:
            raise CorruptError(f"a page has {len(plain)} bytes for {count} values of {width}")
        return plain[:size]

    def nulls(self, count: int) -> Mask | None:
        if self.null_bitmap == _EMPTY_SNAPPY:
            return None
        bits = decompress(self.compressor, self.null_bitmap, (count + _SPARE_ENTRIES) // 8)
        if not len(bits):
            return None
        return np.unpackbits(bits, count=count, bitorder="little").view(np.bool_)

    def stored_count(self, count: int) -> int:
        """How many values are stored for `count` rows."""
        if len(self.runs) % 4 or len(self.runs) > 4 * count:
            raise CorruptError("a page's runs do not fit its rows")
        return len(self.runs) // 4 or count

    def in_row_order(self, stored: Values, count: int) -> Values:
        """Expand the runs, then undo the sorting of an inverted index."""
        if self.runs:
            repeats = np.frombuffer(self.runs, ">u2")[1::2].astype(np.intp)
            if repeats.sum() != count:
                raise CorruptError("a page's runs do not add up to its rows")
            stored = np.repeat(stored, repeats, axis=0)
        if not self.row_ids:
            return stored
        ordered = np.empty_like(stored)
        ordered[_row_ids(self.row_ids, count)] = stored
        return ordered


class Chunk(NamedTuple):
    pages: list[Page]
    dictionary: Struct
    """Empty unless it has a local dictionary."""


def parse_chunk(data: memoryview, metadata_size: int, page_count: int, is_date: bool) -> Chunk:
    metadata, _ = thrift.parse(bytes(data[:metadata_size]))
    infos, offsets = get_list(metadata, 1, dict), get_list(metadata, 2, int)
    if not len(infos) == len(offsets) == page_count:
        raise CorruptError(f"its chunk does not have the blocklet's {page_count} pages")
    body = data[metadata_size:]
    stops = [*offsets[1:], len(body)]
    pages = []
    for info, start, stop in zip(infos, offsets, stops, strict=False):
        if not 0 <= start <= stop <= len(body):
            raise CorruptError("a page lies outside its chunk")
        pages.append(_page(info, body[start:stop], is_date))
    return Chunk(pages, get(metadata, 4, dict, {}))


def _page(info: Struct, body: memoryview, is_date: bool) -> Page:
    encoders = get_list(info, 8, int)
    for encoder in encoders:
        if encoder not in _KNOWN:
            raise unsupported(f"the encoder {_REFUSED.get(encoder, encoder)}")
        if encoder == DICTIONARY and not is_date:
            raise unsupported(GLOBAL_DICTIONARY)
    descriptor = None
    if encoders and encoders[0] in _DESCRIBED:
        if not (descriptors := get_list(info, 9, bytes)):
            raise CorruptError("a page lacks its descriptor")
        descriptor = descriptors[0]
    data_stop = get(info, 3, int)
    row_ids_stop = data_stop + get(info, 4, int, 0)
    runs_stop = row_ids_stop + get(info, 5, int, 0)
    if not 0 <= data_stop <= row_ids_stop <= runs_stop <= len(body):
        raise CorruptError("the parts of a page do not fit in it")
    return Page(
        get(info, 11, int, -1),
        encoders,
        descriptor,
        get(get(info, 1, dict, {}), 4, bytes, b"snappy"),
        body[:data_stop],
        body[data_stop:row_ids_stop],
        body[row_ids_stop:runs_stop],
        get(get(info, 6, dict, {}), 2, bytes, b""),
    )


def _row_ids(part: memoryview, count: int) -> Values:
    """The row of each stored value. The part lists ids, then which of them open a range."""
    damaged = CorruptError("a page's row ids do not name each of its rows once")
    size = int.from_bytes(part[:4])
    if size % 2 or len(part) % 2 or 4 + size > len(part):
        raise damaged
    ids = np.frombuffer(part[4 : 4 + size], ">u2").astype(np.intp)
    openers = np.frombuffer(part[4 + size :], ">u2").astype(np.intp)
    if len(openers) and openers.max() + 1 >= len(ids):
        raise damaged
    lengths = np.ones_like(ids)
    lengths[openers] = ids[openers + 1] - ids[openers] + 1
    lengths[openers + 1] = 0
    if (lengths < 0).any() or lengths.sum() != count:
        raise damaged
    rows: Values = np.repeat(ids - (lengths.cumsum() - lengths), lengths) + np.arange(count)
    if count and (rows.max() >= count or not np.bincount(rows, minlength=count).all()):
        raise damaged
    return rows
