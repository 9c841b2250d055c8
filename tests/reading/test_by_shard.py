"""`by_shard` with ranks and states."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import aioshard
from tests.support import lines, numbered, write

SHARDS = {
    f"{name}.txt": numbered(size, name) for name, size in zip("abc", (90, 200, 5), strict=True)
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr("aioshard.plan.pieces.PIECE_SIZE", 100)
    return write(tmp_path, {name: lines(records) for name, records in SHARDS.items()})


def parts(folder, world_size, states=None, **options):
    """The name, records and `is_whole` of all that each rank gets."""
    found = []
    for rank in range(world_size):
        state = states[rank] if isinstance(states, tuple) else states
        with aioshard.sync.open(
            folder, rank=rank, world_size=world_size, state=state, **options
        ) as reader:
            found += [(s.name, list(records), records.is_whole) for s, records in reader.by_shard()]
    return found


def whole(*names):
    return [(name, SHARDS[name], True) for name in names]


@pytest.mark.parametrize("world_size", [1, 2, 3, 7])
def test_each_shard_goes_whole_to_one_rank(folder, world_size):
    assert parts(folder, world_size) == whole(*SHARDS)
    assert sorted(parts(folder, world_size, epochs=2)) == sorted(whole(*SHARDS) * 2)


@pytest.mark.anyio
async def test_parquet_shards_are_whole_in_the_async_api_too(tmp_path):
    pq.write_table(pa.table({"a": range(50)}), tmp_path / "a.parquet", row_group_size=5)
    found = []
    for rank in range(3):
        async with aioshard.open(tmp_path, rank=rank, world_size=3) as reader:
            async for _, records in reader.by_shard():
                found.append(([row["a"] async for row in records], records.is_whole))
    assert found == [(list(range(50)), True)]


@pytest.mark.parametrize("world_size", [1, 2, 3, 5])
def test_a_state_goes_on_with_whole_shards_at_any_size(folder, world_size):
    started, waiting = (aioshard.sync.open(folder, rank=rank, world_size=2) for rank in (0, 1))
    with started, waiting:
        waiting.by_shard()
        next(next(started.by_shard())[1].batches(40))
        states = [started.state_dict(), waiting.state_dict()]
    rest = [("a.txt", SHARDS["a.txt"][40:], False), *whole("b.txt", "c.txt")]
    assert parts(folder, world_size, states) == rest
    assert parts(folder, 2, tuple(states)) == rest
    resumed = [aioshard.sync.open(folder, rank=r, world_size=2, state=states[r]) for r in (0, 1)]
    assert [*resumed[0], *resumed[1]] == [record for _, records, _ in rest for record in records]


def test_a_state_that_divided_shards_goes_on_so(folder):
    first, second = (aioshard.sync.open(folder, rank=rank, world_size=2) for rank in (0, 1))
    with first, second:
        got = next(first.batches(10))
        found = parts(folder, 2, (first.state_dict(), second.state_dict()))
    assert got + [r for _, records, _ in found for r in records] == sum(SHARDS.values(), [])  # noqa: RUF017
    assert [is_whole for _, _, is_whole in found] == [False, False, False, True]


def test_a_state_does_not_owe_what_was_dropped(folder):
    with aioshard.sync.open(folder) as reader:
        left = [*SHARDS["a.txt"], *SHARDS["b.txt"], *SHARDS["c.txt"]]
        for shard, records in reader.by_shard():
            assert list(aioshard.sync.open(folder, state=reader.state_dict())) == left
            next(records)
            left = left[len(SHARDS[shard.name]) :]
        assert list(aioshard.sync.open(folder, state=reader.state_dict())) == []


def test_even_cannot_keep_shards_whole(folder):
    reader = aioshard.sync.open(folder, even="pad", world_size=2)
    with pytest.raises(ValueError, match="whole shards"):
        reader.by_shard()


@pytest.mark.anyio
@pytest.mark.parametrize("good", range(6))
async def test_an_error_met_on_a_thread_ends_only_its_shard(tmp_path, good):
    async def outcomes(state):
        reader, found = aioshard.open(tmp_path, where=bool, state=state), []
        async for _, records in reader.by_shard():
            try:
                found.append([record async for record in records])
            except aioshard.CorruptError:
                state = reader.state_dict()
        return found, state

    write(tmp_path, {"a.jsonl": b"1\n" * good + b"0\n{\n" + b"3\n" * 30, "b.jsonl": b"4\n5\n"})
    found, state = await outcomes(None)
    assert found == (await outcomes(state))[0] == [[4, 5]]
