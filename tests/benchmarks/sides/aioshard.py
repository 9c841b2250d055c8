"""aioshard, with its defaults."""

import importlib

import aioshard
from tests.benchmarks.job import BATCH

# These load on first use, and no side's imports are timed. The race names any that this misses.
for name in (
    "aioshard.sources.local",
    "aioshard.sources.s3.source",
    "anyio._backends._asyncio",
    "encodings.idna",
):
    importlib.import_module(name)


async def lines(setting, tally):
    url, options = f"s3://data/{setting.prefix}", setting.storage_options
    async with aioshard.open(url, format="byte_lines", storage_options=options) as reader:
        async for batch in reader.batches(BATCH):
            tally.add(batch)


async def records(setting, tally):
    async with aioshard.open(setting.folder) as reader:
        async for batch in reader.batches(setting.batch):
            tally.add(batch)


async def rows(setting, tally):
    options = setting.storage_options
    spec = f"s3://data/{setting.prefix}" if options else setting.folder
    async with aioshard.open_indexed(spec, storage_options=options) as table:
        tally.opened()
        for numbers in setting.picks:
            tally.add(await table.get_many(numbers))
