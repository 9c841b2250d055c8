"""aioshard with workers, and with `map`."""

import multiprocessing.popen_spawn_posix  # noqa: F401

import aioshard.reading.workers.processes  # noqa: F401  (no side's imports are timed)
from tests.benchmarks.sides import functions
from tests.benchmarks.sides.aioshard import reader_of
from tests.benchmarks.sides.model import CONCURRENCY, call
from tests.benchmarks.sides.pictures import resize


async def transformed(setting, tally, transform, pool, workers=2):
    async with reader_of(setting, transform=transform, workers=workers, pool=pool) as reader:
        async for batch in reader.batches(setting.batch):
            tally.add(batch)


async def words(setting, tally):
    await transformed(setting, tally, functions.count_words, "process")


async def pictures(setting, tally):
    await transformed(setting, tally, resize, "thread")


async def calls(setting, tally):
    async with reader_of(setting) as reader:
        results = [result async for result in reader.map(call, concurrency=CONCURRENCY)]
        tally.add_all(results, setting.batch)
