"""aioshard with workers, and with `map`."""

import importlib
from functools import partial

from tests.benchmarks.sides import functions
from tests.benchmarks.sides.aioshard import reader_of
from tests.benchmarks.sides.model import CONCURRENCY, call
from tests.benchmarks.sides.pictures import resize

# The parent's imports are not timed, on any side. The workers' are.
for name in (
    "aioshard.reading.workers.processes",
    "loky.backend.fork_exec",
    "loky.backend.popen_loky_posix",
    "loky.backend.synchronize",
    "multiprocessing.resource_tracker",
    "numpy",
):
    importlib.import_module(name)


async def transformed(setting, tally, transform, pool):
    async with reader_of(setting, transform=transform, workers=2, pool=pool) as reader:
        async for batch in reader.batches(setting.batch):
            tally.add(batch)


async def words(setting, tally):
    await transformed(setting, tally, functions.count_words, "process")


async def pictures(setting, tally):
    await transformed(setting, tally, resize, "thread")


async def arrays(setting, tally):
    async with reader_of(setting, transform=functions.make_array, workers=2, pool="process") as got:
        async for array in got:
            tally.add([array])


async def naps(setting, tally, **options):
    async with reader_of(setting, transform=functions.nap, **options) as reader:
        async for number in reader:
            if number != tally.records:
                raise ValueError(f"record {tally.records} is {number}")
            tally.add([number])


naps_on_threads = partial(naps, workers=16)
naps_on_processes = partial(naps, workers=16, pool="process")


async def calls(setting, tally):
    async with reader_of(setting) as reader:
        results = [result async for result in reader.map(call, concurrency=CONCURRENCY)]
        tally.add_all(results, setting.batch)
