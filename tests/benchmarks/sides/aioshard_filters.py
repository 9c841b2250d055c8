"""aioshard with `filters`. Apart, since pyarrow's evaluator imports pandas."""

import importlib

import aioshard
from tests.benchmarks.jobs.parquet import FIRST_ID, LAST_ID
from tests.benchmarks.sides.aioshard_parquet import reader_of

for name in ("aioshard.formats.columnar.filters.filter", "aioshard.reading.produce.filtering"):
    importlib.import_module(name)


async def id_range(setting, tally):
    async with reader_of(
        setting, filters=[("id", ">=", FIRST_ID), ("id", "<=", LAST_ID)]
    ) as reader:
        async for batch in reader.batches(aioshard.AsArrow(65_536)):
            tally.add(batch)
