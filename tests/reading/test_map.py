"""How far `map` runs ahead, and what its errors say."""

import asyncio
import threading
import time

import pytest

import aioshard
from tests.support import lines, numbered, settle, write

pytestmark = pytest.mark.anyio

RECORDS = numbered(1000)


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path, {"a.txt": lines(RECORDS[:500]), "b.txt": lines(RECORDS[500:])})


BUFFERS = [({}, 0, 4 + 128), ({"buffer": 10}, 0, 14), ({"buffer": 0}, 0, 4), ({}, 16 << 20, 7)]


@pytest.mark.parametrize(("options", "size", "calls"), BUFFERS)
async def test_calls_go_on_behind_a_slow_one(folder, options, size, calls):
    begun, running, most, release = [], 0, 0, asyncio.Event()

    async def work(record):
        nonlocal running, most
        begun.append(record)
        running += 1
        most = max(most, running)
        await (release.wait() if record == "0" else asyncio.sleep(0))
        running -= 1
        return record, bytes(size)

    async with aioshard.open(folder) as reader:
        results = reader.map(work, concurrency=4, **options)
        first = asyncio.ensure_future(anext(results))
        assert await settle(lambda: len(begun) or object()) == calls
        release.set()
        assert [(await first)[0], *[record async for record, _ in results]] == begun == RECORDS
    assert most == 4


@pytest.mark.parametrize(("options", "size", "calls"), BUFFERS)
async def test_sync_calls_go_on_behind_a_slow_one(folder, options, size, calls):
    begun, release = [], threading.Event()

    def work(record):
        begun.append(record)
        release.wait(30 * (record == "0"))
        return record, bytes(size)

    with aioshard.sync.open(folder) as reader:
        results = reader.map(work, concurrency=4, **options)
        loop = asyncio.get_running_loop()
        got = loop.run_in_executor(None, lambda: [record for record, _ in results])
        assert await settle(lambda: len(begun) or object()) == calls
        release.set()
        assert await got == RECORDS


async def test_it_runs_no_further_ahead_of_a_slow_caller(folder):
    begun = []

    async def work(record):
        begun.append(record)

    async with aioshard.open(folder) as reader:
        results = reader.map(work, concurrency=4)
        for taken in range(1, 4):
            await anext(results)
            assert await settle(lambda: len(begun)) <= taken + 4


def test_sync_map_runs_no_further_ahead_of_a_slow_caller(folder):
    begun = []
    with aioshard.sync.open(folder) as reader:
        results = reader.map(begun.append, concurrency=4, buffer=100)
        next(results)
        time.sleep(0.1)
        at_first = len(begun)
        for taken in range(2, 200):
            next(results)
            time.sleep(0.001)
            assert len(begun) <= max(at_first, taken + 12)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("mixed", [False, True])
async def test_an_exception_names_its_record(folder, shuffle, mixed):
    async def work(record):
        return 1 / (int(record) - 507)

    reader = aioshard.open(folder, shuffle=shuffle, shuffle_buffer="2KB")
    async with aioshard.mix([reader], [1]) if mixed else reader as reader:
        results = reader.map(work)
        for _ in range(2):
            with pytest.raises(ZeroDivisionError) as raised:
                _ = [result async for result in results]
    assert raised.value.__notes__ == [f"in map, at {folder}/b.txt, record number 7, offset 28"]


def test_a_batch_s_exception_names_its_first_record(folder):
    note = r"in map of 10 records that start, at .*b\.txt, record number 0"
    with aioshard.sync.open(folder) as reader, pytest.raises(ZeroDivisionError, match=note):
        list(reader.batches(10).map(lambda batch: 1 / (int(batch[0]) - 500)))


def test_a_wrong_buffer_fails_at_the_call(folder):
    with pytest.raises(ValueError, match="buffer"):
        aioshard.sync.open(folder).map(str, buffer=-1)
