"""aioshard on Parquet, with its defaults. Apart, so that other jobs do not hold pyarrow."""

import importlib

import aioshard
from tests.benchmarks.jobs.parquet import CHOSEN
from tests.benchmarks.sides.aioshard import reader_of, records

__all__ = ["chosen_columns", "groups", "records"]

for name in (
    "aioshard.formats.columnar.batches",
    "aioshard.formats.columnar.parquet",
    "aioshard.formats.columnar.unischema",
    "aioshard.reading.produce.columnar.planning",
    "aioshard.reading.produce.columnar.producer",
    "numpy.typing",
    "pyarrow.compute",
):
    importlib.import_module(name)


async def groups(setting, tally, columns=None):
    async with reader_of(setting, columns=columns) as reader:
        async for batch in reader.batches(aioshard.AsArrow(None)):
            tally.add(batch)


async def chosen_columns(setting, tally):
    await groups(setting, tally, CHOSEN)
