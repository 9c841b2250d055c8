"""Several consumers of one reader, and readers used where they should not be."""

import asyncio
import gc
import itertools
import random
import threading
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import aioshard
from tests.support import Gated, Memory, lines, numbered, settle, until_error, write

pytestmark = pytest.mark.anyio

RECORDS = numbered(600)


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path, {f"{n}.txt": lines(RECORDS[n * 200 :][:200]) for n in range(3)})


async def same(item):
    return item


async def flat(batches):
    return [record async for batch in batches for record in batch]


@pytest.mark.parametrize("other", [lambda b: b, lambda b: b.map(same)])
@pytest.mark.parametrize("size", [1, 7, 1000])
async def test_map_ends_beside_another_consumer(folder, other, size):
    async with aioshard.open(folder) as reader, asyncio.timeout(20):
        first, second = await asyncio.gather(
            flat(reader.batches(3).map(same)), flat(other(reader.batches(size)))
        )
    assert sorted(first + second, key=int) == RECORDS


async def rows_of(batch):
    return batch.to_pylist() if isinstance(batch, pa.RecordBatch) else batch


@pytest.mark.parametrize(
    ("mapped", "other"), list(itertools.permutations([5000, aioshard.AsArrow(5000)]))
)
async def test_map_survives_a_cancelled_call_for_the_other_view(tmp_path, mapped, other):
    rows = [{"a": n} for n in range(30_000)]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet", row_group_size=100)
    async with aioshard.open(tmp_path) as reader:
        results = reader.batches(mapped).map(rows_of, concurrency=2)
        got = await anext(results)
        await asyncio.sleep(0.3)
        attempt = asyncio.ensure_future(anext(reader.batches(other)))
        await asyncio.sleep(0)
        if not attempt.cancel():
            got += await rows_of(attempt.result())
        assert got + await flat(results) == rows


async def test_a_fault_is_raised_again_after_drop_last():
    async with aioshard.open("mem://a.jsonl", **Memory({"a.jsonl": b"1\nx\n"}).options) as reader:
        batches = reader.batches(aioshard.ByCount(2, drop_last=True))
        _, error = await until_error(batches)
        assert await until_error(batches) == ([], error)


async def test_functions_that_wait_starve_neither_reads_nor_each_other(folder):
    readers = 70
    barrier = threading.Barrier(readers + 1, timeout=30)

    def meet(record):
        return barrier.wait() if record == "0" else record

    async with aioshard.Client() as client:
        waiting = asyncio.gather(
            *(anext(client.open(folder, transform=meet)) for _ in range(readers))
        )
        await settle(lambda: barrier.n_waiting)
        assert await flat(client.open(folder).batches(100)) == RECORDS
        await anext(client.open(folder, transform=meet))
        await waiting


@pytest.mark.parametrize("use", ["records", "batches", "map", "mix", "table", "writer"])
def test_a_second_event_loop_is_an_error(tmp_path, use):
    write(tmp_path, {"a.txt": lines(numbered(100_000, width=100))})
    aioshard.sync.build_index(path := tmp_path / "a.txt")
    opening, work = {
        "records": (lambda: aioshard.open(path), until_error),
        "batches": (lambda: aioshard.open(path), lambda r: until_error(r.batches(10))),
        "map": (lambda: aioshard.open(path), lambda r: until_error(r.map(same))),
        "mix": (lambda: aioshard.mix([aioshard.open(path)], [1]), until_error),
        "table": (lambda: aioshard.open_indexed(path), lambda table: table.get(5)),
        "writer": (lambda: aioshard.create(tmp_path / "b.txt"), lambda w: w.write_many(["a"])),
    }[use]

    async def elsewhere():
        raise (await asyncio.wait_for(work(opened), 20))[1]

    with asyncio.Runner() as first:
        opened = first.run(opening().__aenter__())
        with pytest.raises(RuntimeError, match="another event loop"):
            asyncio.run(elsewhere())
        with pytest.raises(RuntimeError, match="another event loop"):
            asyncio.run(opened.abort() if use == "writer" else opened.aclose())


async def test_cancelled_waits_leave_nothing_behind():
    async def wait_often():
        for _ in range(500):
            waiting = asyncio.ensure_future(anext(reader))
            for _ in range(4):
                await asyncio.sleep(0)
            waiting.cancel()
            await asyncio.wait([waiting])
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    async with aioshard.open("mem://a.txt", **Gated({"a.txt": b"a\n"}, 0).options) as reader:
        tracemalloc.start()
        try:
            assert -await wait_often() + await wait_often() < 50_000
        finally:
            tracemalloc.stop()


@pytest.mark.parametrize("rank", range(8))
async def test_an_endless_rank_outlasts_a_run_of_empty_epochs(rank):
    source = Memory({f"d/{n}.txt": lines([n] * 10) for n in range(8)})
    options = {"epochs": None, "shuffle": True, "rank": rank, "world_size": 8, **source.options}
    async with aioshard.open("mem://d/", where="3".__eq__, **options) as reader:
        assert await anext(reader.batches(500)) == ["3"] * 500


async def test_an_endless_reader_outlasts_a_where_that_samples():
    chance, source = random.Random(0), Memory({"a.txt": lines(range(10))})
    draws = itertools.chain([0], iter(chance.random, None))
    options = {"epochs": None, "where": lambda _: next(draws) < 0.05, **source.options}
    async with aioshard.open("mem://a.txt", **options) as reader:
        assert len(await anext(reader.batches(100))) == 100


@pytest.mark.parametrize("options", [{"where": "x".__eq__, "rank": 1}, {"rank": 3}])
async def test_an_endless_rank_with_nothing_still_raises(options):
    options |= Memory({"a.txt": b"a\nb\n"}).options
    async with aioshard.open(
        "mem://a.txt", epochs=None, shuffle=True, world_size=4, **options
    ) as r:
        with pytest.raises(aioshard.SpecError, match="never give a record"):
            await anext(r)
