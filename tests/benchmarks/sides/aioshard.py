"""aioshard, with its defaults."""

import aioshard
from tests.benchmarks.job import BATCH


async def lines(setting, tally):
    url, options = f"s3://data/{setting.prefix}", setting.storage_options
    async with aioshard.open(url, format="byte_lines", storage_options=options) as reader:
        async for batch in reader.batches(BATCH):
            tally.add(batch)
