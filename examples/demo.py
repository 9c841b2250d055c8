"""Stream shards with read-ahead, then one shard at a time, and compare the rates.

python examples/demo.py           sample shards, from a distant store simulated on loopback
python examples/demo.py SPEC      your own data, such as 's3://bucket/logs/part-*.gz'
"""

import asyncio
import gzip
import random
import sys
import tempfile
import time
from pathlib import Path

import aioshard
from aioshard.testing import FarStore

# Seconds. Reading one shard at a time can take very long, so it is only sampled.
SAMPLE_TIME = 4


async def stream(spec, options):
    began = time.perf_counter()
    records = 0
    async with aioshard.open(spec, storage_options=options, progress=True) as reader:
        async for batch in reader.batches(1024):
            records += len(batch)
    return records, time.perf_counter() - began


async def one_at_a_time(spec, options):
    began = time.perf_counter()
    records = 0
    async with aioshard.Client(storage_options=options) as client:
        for shard in await client.ls(spec):
            async with client.open(shard) as reader:
                async for batch in reader.batches(1024):
                    records += len(batch)
            if records and time.perf_counter() - began > SAMPLE_TIME:
                break
    return records, time.perf_counter() - began


async def compare(spec, options=None):
    rates = []
    for title, read in [("All shards at once", stream), ("One shard at a time", one_at_a_time)]:
        records, seconds = await read(spec, options)
        rates.append(records / seconds)
        print(f"{title:20}{rates[-1]:12,.0f} records/s   ({records:,} in {seconds:.2f} s)")
    if all(rates):
        print(f"Reading ahead across shards ran at {rates[0] / rates[1]:.1f}× the speed.")


def write_samples(folder, shards=1000, lines=500):
    draw = random.Random(0)
    for shard in range(shards):
        text = "".join(
            f'{{"id": {shard * lines + line}, "text": "{draw.randbytes(24).hex()}"}}\n'
            for line in range(lines)
        )
        (folder / f"part-{shard:05}.jsonl.gz").write_bytes(gzip.compress(text.encode(), 1))


def main(specs):
    if specs:
        asyncio.run(compare(specs))
        return
    with tempfile.TemporaryDirectory() as folder:
        write_samples(Path(folder))
        with FarStore(folder, first_byte=0.03, connect=0.01, connection_rate="90MB") as store:
            spec = f"{store.url}/part-*.jsonl.gz"
            print(f"Reading {spec} from a store on loopback that answers after 30 ms.")
            asyncio.run(compare(spec, store.storage_options))


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except aioshard.AioshardError as error:
        sys.exit(f"demo: {error}")
