"""The data sets that the digests are taken over.

A state hashes the shards' sizes, and a columnar order depends on the footers. So every byte is
written here or committed, and none comes from a compressor or from pyarrow.
"""

import struct
import zlib
from itertools import accumulate

from tests.formats import framing
from tests.support import DATA, write

COUNTS = (130, 0, 57, 1, 211, 90, 33, 164, 12, 75, 48)  # More shards than the smallest group.


def stored_gzip(data):
    blocks = [data[at : at + 60_000] for at in range(0, len(data), 60_000)]
    body = b"".join(struct.pack("<BHH", 0, len(b), len(b) ^ 0xFFFF) + b for b in blocks)
    trailer = struct.pack("<II", zlib.crc32(data), len(data))
    return b"\x1f\x8b\x08\0\0\0\0\0\0\xff" + body + b"\x01\0\0\xff\xff" + trailer


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


class Long(int):
    """A Thrift i64. A plain `int` is an i32."""


def thrift(value):
    """The type code and bytes of a value in Thrift's compact protocol. A dict is a struct."""
    if isinstance(value, int):
        return 6 if isinstance(value, Long) else 5, varint(2 * value)
    if isinstance(value, bytes):
        return 8, varint(len(value)) + value
    if isinstance(value, list):
        codes, items = zip(*map(thrift, value), strict=True) if value else ([12], [])
        return 9, bytes([0xF0 | codes[0]]) + varint(len(items)) + b"".join(items)
    stored, last = b"", 0
    for field, item in value.items():
        code, data = thrift(item)
        stored += bytes([(field - last) << 4 | code]) + data
        last = field
    return 12, stored + b"\0"


def parquet(rows, group_size):
    """The required columns `id` and `text`, each in one plain page for each row group."""
    stored, groups = bytearray(b"PAR1"), []
    for low in range(0, len(rows), group_size):
        group, chunks, group_start = rows[low : low + group_size], [], len(stored)
        ids = b"".join(struct.pack("<q", number) for number, _ in group)
        texts = b"".join(struct.pack("<I", len(text)) + text.encode() for _, text in group)
        for name, kind, page in ((b"id", 2, ids), (b"text", 6, texts)):
            header = {1: 0, 2: len(page), 3: len(page), 5: {1: len(group), 2: 0, 3: 3, 4: 3}}
            start = Long(len(stored))
            stored += thrift(header)[1] + page
            size, count = Long(len(stored) - start), Long(len(group))
            column = {1: kind, 2: [0], 3: [name], 4: 0, 5: count, 6: size, 7: size, 9: start}
            chunks.append({2: start, 3: column})
        groups.append({1: chunks, 2: Long(len(stored) - group_start), 3: Long(len(group))})
    schema = [{4: b"schema", 5: 2}, {1: 2, 3: 0, 4: b"id"}, {1: 6, 3: 0, 4: b"text", 6: 0}]
    footer = thrift({1: 1, 2: schema, 3: Long(len(rows)), 4: groups, 6: b"tests version 1.0.0"})[1]
    return bytes(stored + footer + struct.pack("<I", len(footer)) + b"PAR1")


def each_row(template, head=""):
    return lambda rows: (head + "".join(template % row for row in rows)).encode()


def payloads(rows):
    return [f"{number} {text}".encode() for number, text in rows]


def tar(rows):
    members = (framing.member(f"{number}.txt", text.encode()) for number, text in rows)
    return b"".join(members) + framing.END_MARKER


def damaged_jsonl(rows):
    line = '{"id": %d, "text": "%s"}\n'
    return "".join(line % row if row[0] % 11 else "{broken\n\n" for row in rows).encode()


def damaged_tfrecord(rows):
    records = [framing.tfrecord([payload]) for payload in payloads(rows)]
    return b"".join(r if at % 13 != 5 else r[:-4] + b"????" for at, r in enumerate(records))


ENCODERS = {
    "txt": each_row("%d %s\n"),
    "jsonl": each_row('{"id": %d, "text": "%s"}\n'),
    "tsv": each_row("%d\t%s\n"),
    "csv": each_row('%d,"%s,\n"\r\n', head="id,text\r\n"),
    "tar": tar,
    "tfrecord": lambda rows: framing.tfrecord(payloads(rows)),
    "rec": lambda rows: framing.mxnet(payloads(rows)),
    "para": each_row("%d\n%s\n\n"),
}


def shards(suffix, encode, counts=COUNTS, width=90):
    files = {}
    for shard, count in enumerate(counts):
        numbers = range(shard * 10_000, shard * 10_000 + count)
        rows = [(n, "abcdefg"[n % 7] * (1 + n * 7919 % width)) for n in numbers]
        files[f"{shard:02}.{suffix}"] = encode(rows)
    return files


def gzipped(files, suffix=".gz"):
    return {name + suffix: stored_gzip(data) for name, data in files.items()}


def indexed(files):
    indexes = {}
    for name, data in files.items():
        starts = list(accumulate(map(len, data.splitlines(keepends=True)), initial=0))[:-1]
        indexes[name.split(".")[0] + ".lineidx"] = b"".join(b"%d\n" % at for at in starts)
    return files | indexes


def committed(folder):
    return {path.name: path.read_bytes() for path in (DATA / folder).glob("*.carbon*")}


def build(folder):
    """Write each data set into a subfolder of its name."""
    sets = {}
    for suffix, encode in ENCODERS.items():
        sets[suffix] = shards(suffix, encode)
        sets[f"{suffix}-gzip"] = gzipped(sets[suffix])
    large = {"counts": (900, 20, 450), "width": 40_000}  # 17, 0.4 and 8.6 MiB.
    for suffix in ("txt", "jsonl", "tsv", "tfrecord"):
        sets[f"{suffix}-large"] = shards(suffix, ENCODERS[suffix], **large)
    sets |= {
        "txt-large-hidden-gzip": gzipped(sets["txt-large"], suffix=""),
        "txt-one": shards("txt", ENCODERS["txt"], counts=(400,)),
        "txt-many": shards("txt", ENCODERS["txt"], counts=[n % 6 for n in range(150)]),
        "txt-utf16": {
            name: data.decode().encode("utf-16-le") for name, data in sets["txt"].items()
        },
        "tsv-indexed": indexed(sets["tsv"]),
        "jsonl-damaged": shards("jsonl", damaged_jsonl),
        "tfrecord-damaged": shards("tfrecord", damaged_tfrecord),
        "parquet": shards("parquet", lambda rows: parquet(rows, 25)),
        "parquet-one": shards("parquet", lambda rows: parquet(rows, 64), counts=(400,)),
        "parquet-large": shards("parquet", lambda rows: parquet(rows, 70), **large),
        "carbondata": committed("carbondata/sdk-2.3.2/sorted_inverted_dict"),
    }
    for name, files in sets.items():
        write(folder / name, files)
    return folder
