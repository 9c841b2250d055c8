"""Numeric columns as Arrow: CarbonData against pyarrow, on one thread, on the same rows in Parquet.

The status is 1 if a target is missed.
"""

import argparse
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import aioshard
from tests.benchmarks.report import report_rows
from tests.formats.carbon_writer import numeric_file

TARGET = 0.3
CODECS = ("snappy", "zstd", "gzip")
# Our worst case: pyarrow only copies these, so the cost of each page and of opening shows.
INCOMPRESSIBLE = ("user", "hash", "score", "weight")


def make_columns(rows):
    """Between them, they take every width of integer storage, deltas and nulls."""
    draw = np.random.default_rng(0)
    return {
        "id": np.arange(rows, dtype=np.int64),
        "label": draw.integers(0, 100, rows, np.int32),
        "user": draw.integers(0, 5_000_000, rows, np.int32),
        "time": 1_700_000_000_000 + draw.integers(0, 10**9, rows),
        "hash": draw.integers(-(2**63), 2**63 - 1, rows),
        "count": np.ma.array(draw.integers(0, 9999, rows, np.int32), mask=draw.random(rows) < 0.1),
        "score": draw.random(rows, np.float32),
        "weight": draw.normal(size=rows),
    }


def read_carbon(path):
    with aioshard.sync.open(str(path)) as reader:
        return pa.Table.from_batches(list(reader.batches(aioshard.AsArrow(None))))


def read_parquet(path, **options):
    with pq.ParquetFile(path, **options) as file:
        return file.read(use_threads=False)


def race(folder, columns, codec, rounds):
    """Our median seconds, and the peer's at the best of its ways to write and read."""
    table = pa.table(columns)
    path = folder / f"{codec}.carbondata"
    path.write_bytes(numeric_file(columns, codec))
    sides = [partial(read_carbon, path)]
    for dictionary in False, True:
        path = folder / f"{codec}-{dictionary}.parquet"
        pq.write_table(table, path, compression=codec, use_dictionary=dictionary)
        sides += [partial(read_parquet, path, memory_map=mapped) for mapped in (False, True)]
    seconds = [[] for _ in sides]
    for _ in range(1 + rounds):
        for side, times in zip(sides, seconds, strict=True):
            start = time.perf_counter()
            found = side()
            times.append(time.perf_counter() - start)
            if not found.equals(table):
                sys.exit(f"{side.args[0].name} gave the wrong rows")
            del found
    ours, *peers = (statistics.median(times[1:]) for times in seconds)  # The first warms up.
    return ours, min(peers)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.carbon", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=9, help="runs for each median (default 9)")
    arguments = parser.parse_args()
    if arguments.rows < 1 or arguments.rounds < 1:
        parser.error("--rows and --rounds must be at least 1")
    columns, results = make_columns(arguments.rows), []
    cases = [(f"8 numeric columns, {codec}", columns, codec, TARGET) for codec in CODECS]
    noise = {name: columns[name] for name in INCOMPRESSIBLE}
    cases.append(("only the 4 incompressible columns, snappy", noise, "snappy", None))
    with tempfile.TemporaryDirectory() as folder:
        for words, chosen, codec, target in cases:
            ours, peer = race(Path(folder), chosen, codec, arguments.rounds)
            results.append(
                (
                    f"CarbonData, {arguments.rows:,} rows of {words}",
                    f"{peer / ours:.2f}× ({ours * 1e3:.1f} ms; pyarrow {peer * 1e3:.1f} ms)",
                    f"{target}×" if target else "",
                    peer / ours >= target if target else None,
                )
            )
    return int(report_rows(results))


if __name__ == "__main__":
    sys.exit(main())
