"""aioshard from text to Arrow, with its defaults."""

import importlib

import aioshard
from tests.benchmarks.jobs.text_arrow import ROWS, Sampler
from tests.benchmarks.sides.aioshard import reader_of

# No side's imports are timed. pyarrow imports pandas, if it is installed, with its first array.
for name in ("formats.columnar.parsed", "formats.native", "reading.produce.schemas"):
    importlib.import_module(f"aioshard.{name}")
importlib.import_module("pyarrow").array([0])


async def jsonl(setting, tally, **options):
    sampler = Sampler(tally)
    async with reader_of(setting, **options) as reader:
        async for batch in reader.batches(aioshard.AsArrow(ROWS)):
            sampler.add(batch)
    sampler.finish()


csv_text = jsonl


async def csv_typed(setting, tally):
    await jsonl(setting, tally, schema="infer")
