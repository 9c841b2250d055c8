"""What shuffling, ranks and resuming cost, and how well they mix. The status is 1 on a miss."""

import asyncio
import json
import random
import sys
import time
from statistics import correlation, mean, median

import aioshard
from aioshard.testing import FarStore
from tests.benchmarks.job import BATCH, FAR
from tests.benchmarks.jobs.lines import LARGE, SMALL
from tests.benchmarks.report import report_rows
from tests.benchmarks.run import isolate
from tests.benchmarks.stage import BUCKET, prepare

SEEDS = range(10)
LABELS = 1000


def opened(store, data, **options):
    url = f"{store.url}/{data.name}/"
    return aioshard.open(url, format="byte_lines", storage_options=store.storage_options, **options)


async def timed_pass(store, **options):
    began = time.perf_counter()
    async with opened(store, LARGE.data, **options) as reader:
        async for _ in reader.batches(BATCH):
            pass
        return time.perf_counter() - began, reader.stats.records


async def costs(store):
    turns = [[await timed_pass(store, shuffle=each) for each in (False, True)] for _ in range(3)]
    [total] = {records for turn in turns for _, records in turn}
    plain, shuffled = (median(seconds for seconds, _ in runs) for runs in zip(*turns, strict=True))
    ratio = plain / shuffled
    yield "Shuffled speed", f"{ratio:.2f}× ({shuffled:.1f} s)", "≥ 0.35×", ratio >= 0.35

    async with opened(store, LARGE.data, shuffle=True) as reader:
        async for _ in reader.batches(BATCH):
            if (done := reader.stats.records) >= 0.95 * total:
                break
        state = reader.state_dict()
    store.reset_stats()
    _, rest = await timed_pass(store, shuffle=True, state=state)
    sent = store.stats().bytes_sent / 1e6
    yield "Resuming at 95% reads", f"{sent:.0f} MB", "< 300 MB", sent < 300 and done + rest == total

    store.reset_stats()
    shares = [await timed_pass(store, shuffle=True, rank=r, world_size=64) for r in range(64)]
    read = store.stats().bytes_sent / (LARGE.data.shards * LARGE.data.size)
    whole = sum(records for _, records in shares) == total
    yield "64 ranks read", f"{read:.3f}× the data", "≤ 1.1×", read <= 1.1 and whole


async def mixing(store, data):
    """Lines are numbered in stored order, and labels grow with the numbers."""
    sizes, labels, ideal = [], [], []
    for seed in SEEDS:
        order = []
        async with opened(store, data, shuffle=True, seed=seed) as reader:
            async for batch in reader.batches(BATCH):
                order += [int(line[:11]) for line in batch]
        sample = order[::16]
        sizes.append(abs(correlation(sample, range(len(sample)))))
        labels.append(labels_in_batch(order, len(order)))
        ideal.append(labels_in_batch(random.Random(seed).sample(order, 25_600), len(order)))
    name = f"{data.shards:,} shards"
    yield f"Correlation, {name}", f"{mean(sizes):.3f}", "< 0.15", mean(sizes) < 0.15
    yield f"Labels in 256, {name}", f"{mean(labels):.0f}; {mean(ideal):.0f} if ideal", "", None


def labels_in_batch(order, total):
    starts = range(0, len(order) - 255, max(256, len(order) // 25_600 * 256))
    return mean(len({n * LABELS // total for n in order[at : at + 256]}) for at in starts)


class Endless:
    """Stands in for a store of a million shards, each of the same 16 MB of lines."""

    block = (b"x" * 999 + b"\n") * 16_000

    async def stat(self, url):
        raise AssertionError("the shards are listed already")

    async def read(self, shard, start, stop):
        yield self.block[start : stop or shard.size]


async def planning():
    for size in 640_000, 16_000_000:
        shards = [
            aioshard.Shard(f"many://part-{n:07}.txt", size=size, version="1") for n in range(10**6)
        ]
        options = {"shuffle": True, "rank": 4321, "world_size": 8192, "shuffle_buffer": "64MiB"}
        began = time.perf_counter()
        async with aioshard.open(shards, sources={"many": Endless()}, **options) as reader:
            seconds = time.perf_counter() - began
            await anext(reader.batches(70_000))
            length = len(json.dumps(reader.state_dict()))
        name = f"1,000,000 shards of {size / 1e6:g} MB"
        yield f"Planning {name}", f"{seconds:.2f} s", "< 2 s", seconds < 2
        yield f"State at {name}", f"{length:,} bytes", "< 4,000", length < 4000


async def main():
    isolate(None)
    for data in LARGE.data, SMALL.data:
        prepare(data)
    with FarStore(BUCKET, **FAR) as store:
        parts = costs(store), mixing(store, LARGE.data), mixing(store, SMALL.data), planning()
        rows = [row for part in parts async for row in part]
    return report_rows(rows)


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
