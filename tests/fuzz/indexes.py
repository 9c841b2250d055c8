"""Indexes, line lists and classes. What they give lies within the shard, or the table."""

from itertools import chain

from aioshard import AioshardError, Shard
from aioshard.formats import RecordIO, Text, TFRecord
from aioshard.index import files
from aioshard.index.offsets import PagedOffsets
from aioshard.index.selection import by_class, parse_classes, parse_line_list
from tests.fuzz.inputs import choose, numbered

SIZE, ROWS = 1000, 50
SHARD = Shard("mem://a", size=SIZE)
BINARY, LINEIDX = Text.index_kinds


def text_index(kind, column, width):
    def parse(data):
        try:
            offsets = list(chain(*files.checked_offsets(kind, data, SHARD)))
        except ValueError as error:
            raise files.stale(SHARD, None, str(error)) from None
        assert offsets == sorted(set(offsets))
        assert all(0 <= offset < SIZE for offset in offsets)
        if data.isascii():
            assert offsets == [int(line.split()[column]) for line in rows_of(data, width)]

    return parse


def rows_of(data, width):
    lines = [line for line in data.splitlines() if line.strip()]
    assert all(len(line.split()) == width for line in lines)
    return lines


def binary_index(data):
    offsets = PagedOffsets(SHARD, Shard("mem://a.lineidx.8b", size=len(data)))
    rows = range(offsets.count)
    pages, wanted = offsets.missing(rows)
    if wanted:
        parts = [data[low:high] for low, high in zip(wanted.starts, wanted.stops, strict=True)]
        offsets.add(pages, wanted, parts)
    assert all(0 <= a < b <= SIZE for a, b in zip(*offsets.bounds(rows, pages), strict=True))


def line_list(data):
    assert all(0 <= row < ROWS for row in parse_line_list(data, "mem://a", ROWS, one_shard=True))


def classes(data):
    rows, _ = by_class(parse_classes(data, "mem://a", ROWS), None, None)
    assert all(0 <= row < ROWS for row in rows)


SAMPLES = {
    text_index(LINEIDX, 0, 1): [b"0\n10\n25\n", b"\xef\xbb\xbf0\r\n7\r\n\r\n"],
    text_index(*RecordIO.index_kinds, 1, 2): [b"0\t0\n1\t24\n2\t48\n"],
    text_index(*TFRecord.index_kinds, 0, 2): [b"0 20\n20 30\n50 950\n"],
    binary_index: [BINARY.dump([0, 10, 25], SIZE)],
    line_list: [b"3\n1\n49\n", "3\t0\n1\t2\n".encode("utf-16")],
    classes: [b'{"cat": [0, 9], "dog": [10, 49]}'],
}


def seeds():
    return numbered(SAMPLES.values())


def check(data):
    parse, data = choose(list(SAMPLES), data)
    try:
        parse(data)
    except AioshardError:
        return False
    return True
