import gzip

import pytest

import aioshard
from aioshard import MultiRecord, SingleRecord
from examples.by_length import ByLength
from examples.paragraphs import Paragraphs
from tests.support import DATA, Memory, lines, numbered, read, read_bytes, until_error

pytestmark = pytest.mark.anyio


async def payloads(files, strategy, **options):
    async with aioshard.open("mem://d/", **Memory(files).options, **options) as reader:
        return [(each.shard.name, each.count, each.data) async for each in reader.batches(strategy)]


async def test_multi_record_fills_to_equality_and_never_spans_shards():
    files = {
        "d/a.txt": "é\r\nabc\nd\ne".encode(),
        "d/b.txt": b"",
        "d/c.txt.gz": gzip.compress(b"f\n"),
    }
    assert await payloads(files, MultiRecord(8), epochs=2) == 2 * [
        ("a.txt", 2, "é\r\nabc\n".encode()),
        ("a.txt", 2, b"d\ne"),
        ("c.txt.gz", 1, b"f\n"),
    ]
    assert (
        await payloads({"d/a.txt": b"a\n"}, MultiRecord(), epochs=2) == [("a.txt", 1, b"a\n")] * 2
    )


async def test_no_limit_gives_a_whole_shard():
    data = lines(numbered(100_000))
    assert await payloads({"d/a.txt": data}, MultiRecord(None)) == [("a.txt", 100_000, data)]


@pytest.mark.parametrize("strategy", [SingleRecord(4), MultiRecord(4)])
async def test_a_record_above_the_limit_raises_after_those_before_it(strategy):
    source = Memory({"a.txt": "abc\néé\nz\n".encode()})
    async with aioshard.open("mem://a.txt", on_error="skip", **source.options) as reader:
        got, error = await until_error(reader.batches(strategy))
    assert ([each.data for each in got], type(error), error.offset) == (
        [b"abc\n"],
        aioshard.LimitError,
        4,
    )


async def test_the_payload_before_a_fault_is_delivered():
    source = Memory({"a.txt.gz": gzip.compress(b"a\nb\n")[:-2]})
    got, error = await until_error(
        aioshard.open("mem://a.txt.gz", **source.options).batches(MultiRecord())
    )
    assert ([each.data for each in got], type(error)) == ([b"a\nb\n"], aioshard.CorruptError)


@pytest.mark.parametrize(
    ("path", "limit"),
    [
        ("recordio/mxnet_magic.rec", 80),
        ("tfrecord/examples-00000-of-00003.tfrecord", 200),
        ("tar/shard-000002.tar", 7000),
    ],
)
async def test_each_payload_is_a_valid_file_also_after_resuming(path, limit):
    data = (DATA / path).read_bytes()
    records = await read(DATA / path)
    options = Memory({f"{path}.gz": gzip.compress(data)}).options | {"spec": f"mem://{path}.gz"}
    async with aioshard.open(**options) as reader:
        got, state = [await anext(reader.batches(MultiRecord(limit)))], reader.state_dict()
    got += [
        each async for each in aioshard.open(state=state, **options).batches(MultiRecord(limit))
    ]
    parts = [await read_bytes(path, each.data) for each in got]
    assert [record for part in parts for record in part] == records
    assert [each.count for each in got] == list(map(len, parts))
    assert len(got) > 1
    assert max(len(each.data) for each in got) <= limit
    if not path.endswith(".tar"):
        assert b"".join(each.data for each in got) == data
        bare = aioshard.open(DATA / path).batches(SingleRecord())
        assert [each.data async for each in bare] == records


async def test_each_csv_payload_has_the_header():
    got = await payloads({"d/a.csv": b'a,b\n1,"x\ny"\n2,z\n'}, MultiRecord(12))
    assert got == [("a.csv", 1, b'a,b\n1,"x\ny"\n'), ("a.csv", 1, b"a,b\n2,z\n")]


def test_records_and_payloads_may_alternate():
    source = Memory({"d/a.jsonl": b"1\n2\n3\n", "d/b.jsonl": b"4\n5\n6\n"}, chunk=4)
    with aioshard.sync.open("mem://d/", **source.options) as reader:
        got = [next(reader), next(reader.batches(MultiRecord())).data, next(reader)]
        got += [next(reader.batches(SingleRecord())).data, *reader]
        assert (got, reader.stats.records) == ([1, b"2\n3\n", 4, b"5\n", 6], 6)


@pytest.mark.parametrize(
    "options", [{"shuffle": True}, {"columns": ["a"]}, {"where": bool}, {"transform": str}]
)
def test_payloads_refuse_what_needs_decoding(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        aioshard.open("x", **options).batches(MultiRecord())


@pytest.mark.parametrize("limit", [0, -1, "big", 1.5])
def test_a_wrong_limit(limit):
    with pytest.raises(ValueError, match="max_bytes"):
        MultiRecord(limit)


async def test_the_examples_of_a_splitter_and_a_strategy():
    source = Memory({"a": b"one\ntwo\n\nthree\n\na long one\n\nend"}, chunk=1)
    options = {"format": Paragraphs(), **source.options}
    async with aioshard.open("mem://a", **options) as reader:
        assert await anext(reader.batches(ByLength(12))) == ["one\ntwo", "three"]
        state = reader.state_dict()
    rest = aioshard.sync.open("mem://a", state=state, **options).batches(ByLength(9))
    assert list(rest) == [["a long one"], ["end"]]
