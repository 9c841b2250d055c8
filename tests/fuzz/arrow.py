"""Arrow IPC. What is decoded is valid, and a stream gives the same rows in both ways of reading."""

from aioshard import AioshardError, Shard, SplitContext
from aioshard.formats import Arrow, Extent
from tests.formats.test_arrow import stored, table_of
from tests.fuzz.inputs import small_chunks


def seeds():
    table = table_of(0, 6)
    batches = table.append_column("word", table["text"].dictionary_encode()).to_batches(3)
    options = [(kind, codec) for kind in ("stream", "file") for codec in (None, "lz4", "zstd")]
    return [stored(kind, batches, compression=codec) for kind, codec in options]


def by_layout(data):
    steps, sent = Arrow().read_layout("mem://a", len(data), {}), None
    try:
        while True:
            sent = [data[start:stop] for start, stop in steps.send(sent)]
    except StopIteration as end:
        return [end.value]


def in_one_pass(data):
    context = SplitContext(Shard("mem://a"), 1 << 20)
    parser = Arrow.stream_format.make_parser(context, data, Extent())
    blocks = [block for chunk in small_chunks(data) for block in parser.feed(chunk)]
    return [block.frames()[0] for block in [*blocks, *parser.finish()]]


def tables(read, data):
    found = []
    try:
        for layout in read(data):
            names = list(dict.fromkeys(layout.schema.names))
            for number, row_group in enumerate(layout.row_groups):
                if row_group.rows:
                    parts = [data[start:stop] for start, stop in layout.ranges(number, names)]
                    found.append(layout.decode(number, names, parts))
    except AioshardError:
        return None
    for table in found:
        table.validate(full=True)
    return [table.num_rows for table in found]


def check(data):
    rows, streamed = tables(by_layout, data), tables(in_one_pass, data)
    assert rows == streamed or data.startswith(b"ARROW1")
    return rows is not None
