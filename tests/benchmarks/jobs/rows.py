"""Rows by their numbers, from TSV shards with indexes."""

import base64
import random
from array import array
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain

from tests.benchmarks.job import Job, Tally

SHARDS = 8
GAPS = (0, 16 << 10, 64 << 10, 128 << 10, 256 << 10, 512 << 10, 1 << 20)


@dataclass(frozen=True)
class Rows:
    """Numbered rows of three columns and 1 KB on average, with `.lineidx`."""

    each: int

    @property
    def name(self):
        return f"rows-{SHARDS}x{self.each}"

    def write(self, folder):
        draw = random.Random(0)
        text = base64.b64encode(draw.randbytes(1 << 16))

        def row(number):
            start = draw.getrandbits(16)
            image = text[start : start + draw.randint(483, 1483)]
            return b"%011d\t%03d\t%s\n" % (number, number % 1000, image)

        for shard in range(SHARDS):
            path = folder / f"part-{shard}.tsv"
            with path.open("wb", buffering=1 << 20) as file:
                numbers = range(shard * self.each, (shard + 1) * self.each)
                *offsets, _ = accumulate(map(file.write, map(row, numbers)), initial=0)
            path.with_suffix(".lineidx").write_text("".join(f"{at}\n" for at in offsets))

    def find(self, folder, numbers):
        """By a scan, which owes nothing to the indexes."""
        found = {}
        for shard, path in enumerate(sorted(folder.glob("*.tsv"))):
            with path.open("rb", buffering=1 << 20) as file:
                lines = enumerate(file, shard * self.each)
                found |= {number: line for number, line in lines if number in numbers}
        return found


@dataclass(frozen=True)
class SparseRows:
    """Rows of 16 bytes with whole `.lineidx.8b` files. Only those around `wanted` are written."""

    each: int
    wanted: int

    @property
    def name(self):
        return f"sparse-rows-{SHARDS}x{self.each}-{self.wanted}"

    @staticmethod
    def row(number):
        return b"%011d\t%03d\n" % (number, number % 1000)

    def write(self, folder):
        index = array("Q", range(0, 16 * self.each, 16)).tobytes()
        for shard in range(SHARDS):
            first, stop = shard * self.each, (shard + 1) * self.each
            (folder / f"part-{shard}.lineidx.8b").write_bytes(index)
            with open(folder / f"part-{shard}.tsv", "wb") as file:
                for middle in first, self.wanted, stop:
                    if near := range(max(first, middle - 65_536), min(stop, middle + 65_536)):
                        file.seek(16 * (near.start - first))
                        file.writelines(map(self.row, near))

    def find(self, folder, numbers):
        return {number: self.row(number) for number in numbers}


def whole_row(columns):
    return "\0".join(columns).encode()


def expected(data, picks, folder):
    batches = picks()
    lines = data.find(folder, set(chain.from_iterable(batches)))
    tally = Tally(whole_row, thorough=True)
    for batch in batches:
        tally.add([lines[number][:-1].decode().split("\t") for number in batch])
    return tally.result()


def job(name, picks, data, **details):
    usual = {"ours": "aioshard:rows", "peer": "obstore_numpy:rows"}
    checks = {"expected": partial(expected, data, picks), "text_of": whole_row}
    return Job(name=name, data=data, picks=picks, **usual | checks | details)


def at_random(batches, size):
    draw = random.Random(0)
    return [draw.sample(range(SHARDS * TABLE.each), size) for _ in range(batches)]


TABLE = Rows(250_000)
HUGE = SparseRows(12_500_000, wanted=71_234_567)

JOBS = [
    job(
        "rows",
        partial(at_random, 1, 20_000),
        TABLE,
        windows=(16, 32, 64, 96, 128, 256, 512),
        gaps=GAPS,
        min_ratio=1.0,
        max_megabytes=250,
    ),
    job(
        "tail",
        partial(at_random, 20, 64),
        TABLE,
        faults=({"kind": "straggler", "rate": 0.01, "seconds": 1.0, "match": ".tsv"},),
        time_opening=False,
        windows=(64,),
        gaps=(0, 1 << 20),
        min_ratio=5,
        max_extra_requests=0.05,
    ),
    job(
        "neighbours",
        lambda: [list(range(1_100_000, 1_102_000))],
        TABLE,
        windows=(64,),
        max_requests=12,
    ),
    job(
        "local-rows",
        partial(at_random, 1, 20_000),
        TABLE,
        peer="loop:rows",
        store=None,
        time_opening=False,
        windows=(),
        min_ratio=1.0,
    ),
    job(
        "first-row",
        lambda: [[HUGE.wanted]],
        HUGE,
        peer="obstore_numpy:one_row",
        windows=(),
        max_seconds=1,
        max_megabytes=100,
    ),
]
