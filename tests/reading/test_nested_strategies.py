"""The built-in strategies, called from a user's own."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import aioshard
from tests.support import lines, numbered, write

STRATEGIES = {
    "ByCount": ("a.csv", aioshard.ByCount(7)),
    "SingleRecord": ("a.csv", aioshard.SingleRecord()),
    "MultiRecord": ("a.csv", aioshard.MultiRecord(40)),
    "AsArrow of text": ("a.csv", aioshard.AsArrow(7)),
    "AsArrow of row groups": ("a.parquet", aioshard.AsArrow()),
}


@pytest.fixture
def folder(tmp_path):
    pq.write_table(pa.table({"n": pa.array(range(50), pa.int8())}), tmp_path / "a.parquet", 8)
    return write(tmp_path, {"a.csv": lines(["n", *numbered(50, "x")])})


@pytest.mark.parametrize("name", STRATEGIES)
def test_it_gives_the_same_batches_and_resumes_exactly(folder, name):
    path, strategy = folder / STRATEGIES[name][0], STRATEGIES[name][1]

    async def pairs(feed):
        pair = []
        async for batch in strategy(feed):
            pair.append(batch)
            if len(pair) == 2:
                yield pair
                pair = []
        if pair:
            yield pair

    with aioshard.sync.open(path) as reader:
        got, state = next(reader.batches(pairs)), reader.state_dict()
    for pair in aioshard.sync.open(path, state=state).batches(pairs):
        got += pair
    assert got == list(aioshard.sync.open(path).batches(strategy))


@pytest.mark.anyio
async def test_a_strategy_may_peek_at_records_and_take_payloads(folder):
    async def labelled(feed):
        payloads = aioshard.MultiRecord(40)(feed)
        while first := await feed.peek(1):
            yield first[0]["n"], (await anext(payloads)).data

    async with aioshard.open(folder / "a.csv") as reader:
        got = [each async for each in reader.batches(labelled)]
    assert all(data.split()[1].decode() == label for label, data in got)
    assert [line.decode() for _, data in got for line in data.split()[1:]] == numbered(50, "x")


def test_options_that_rule_out_payloads_are_still_refused(folder):
    reader = aioshard.sync.open(folder / "a.csv", shuffle=True)
    with reader, pytest.raises(ValueError, match="shuffle"):
        next(reader.batches(lambda feed: aioshard.MultiRecord()(feed)))


def test_a_reader_s_repr_shows_its_spec_and_condition(folder):
    reader = aioshard.sync.open(folder / "a.csv")
    assert "a.csv', unopened" in repr(reader)
    next(reader)
    assert "open, 1 records read" in repr(reader)
    reader.close()
    assert "closed" in repr(reader)
    hidden = aioshard.mix([aioshard.open("https://me:secret@host/a.txt?sig=secret")], [1])
    assert ("mix of 'https://" in repr(hidden), "secret" in repr(hidden)) == (True, False)
