"""What the cache costs and saves, and how fast the writer uploads. The status is 1 on a miss."""

import argparse
import json
import os
import subprocess
import sys
import zlib
from collections import defaultdict
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from aioshard.testing import FarStore
from tests.benchmarks.job import BUCKET, FAR, ROOT
from tests.benchmarks.jobs.lines import LARGE, Lines, in_order
from tests.benchmarks.report import report_rows
from tests.benchmarks.run import isolate
from tests.benchmarks.sides.caching import batches
from tests.benchmarks.stage import prepare
from tests.servers.minio import run_minio

WORKERS = 4
MOST_MEGABYTES = 450
PEER_SETTINGS = [
    {"part_size": mebibytes << 20, "checksums": checksums}
    for mebibytes, checksums in product((8, 32, 128), ("when_required", "when_supported"))
]


def fresh(side, processes=1, module="caching", **arguments):
    """The figures of new processes, which start work together once all have done their imports."""
    module = f"tests.benchmarks.sides.{module}"
    command = [sys.executable, "-m", module, side, json.dumps(arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with ExitStack() as stack:
        started = [
            stack.enter_context(subprocess.Popen(command, cwd=ROOT, **pipes))
            for _ in range(processes)
        ]
        for process in started:
            process.stdout.readline()
        for process in started:
            process.stdin.close()
        printed = [process.stdout.read() for process in started]
    if any(process.returncode for process in started):
        sys.exit(f"a run of {side} failed")
    return list(map(json.loads, printed))


def scratch():
    """On the data's disk: the system's temporary folder may be in memory."""
    return TemporaryDirectory(prefix="scratch-", dir=BUCKET.parent)


def seconds(runs):
    return median(run["seconds"] for run in runs)


def peak(runs):
    return max(run["megabytes"] for run in runs)


def against(what, ours, theirs, least):
    ratio = seconds(theirs) / seconds(ours)
    measured = f"{ratio:.2f}× ({seconds(ours):.2f} s against {seconds(theirs):.2f} s)"
    return what, measured, f"≥ {least}×", ratio >= least


def caching(data, rounds):
    folder, runs, served = prepare(data), defaultdict(list), defaultdict(list)
    expected = in_order(folder).result()

    def read(name, processes=1, **arguments):
        os.sync()  # Or writing back the last run's cache would compete with this run.
        store.reset_stats()
        remote = {"url": f"{store.url}/{data.name}/", "storage_options": store.storage_options}
        runs[name] += fresh("read", processes, **remote | arguments)
        served[name].append(store.stats())
        if any(run["result"] != expected for run in runs[name]):
            sys.exit(f"the {name} pass gave the wrong records")

    with FarStore(BUCKET, **FAR) as store:
        for _ in range(rounds):
            read("local", url=str(folder), storage_options=None)
            read("uncached")
            with scratch() as cache:
                read("cold", cache=cache)
                read("warm", cache=cache)
            with scratch() as cache:
                read("shared", WORKERS, cache=cache)
    gets = max(stats.gets for stats in served["warm"])
    yield "GETs of a warm pass", f"{gets:,}", "0", gets == 0
    yield against("Warm, against local files", runs["warm"], runs["local"], 0.8)
    yield against("Cold, against no cache", runs["cold"], runs["uncached"], 0.7)
    share = median(stats.bytes_sent for stats in served["shared"]) / (data.shards * data.size)
    measured = f"{share:.2f}× the data ({seconds(runs['shared']):.1f} s)"
    yield f"{WORKERS} processes on a cold cache fetch", measured, "≤ 1.3×", share <= 1.3
    for name in "uncached", "cold", "warm":
        yield f"Peak memory, {name}", f"{peak(runs[name]):.0f} MB", "", None


def checksum(chunks):
    crc = 0
    for chunk in chunks:
        crc = zlib.crc32(chunk, crc)
    return crc


def writing(size, rounds):
    expected, place = checksum(map(b"".join, batches(size))), {"Bucket": "bench", "Key": "out.txt"}

    def write(side, **setting):
        os.sync()
        url = "s3://{Bucket}/{Key}".format_map(place)
        [run] = fresh(side, url=url, size=size, storage_options=minio.storage_options, **setting)
        if checksum(minio.client.get_object(**place)["Body"].iter_chunks(1 << 20)) != expected:
            sys.exit(f"{side} wrote the wrong bytes")
        minio.client.delete_object(**place)
        return run

    def peer(setting):
        return write("write_with_smart_open", **setting)

    with scratch() as folder, run_minio(Path(folder)) as minio:
        minio.client.create_bucket(Bucket=place["Bucket"])
        best = min(PEER_SETTINGS, key=lambda setting: peer(setting)["seconds"])
        ours, theirs = zip(*[(write("write"), peer(best)) for _ in range(rounds)], strict=True)
    yield against(f"Writing {size / 1e6:,.0f} MB, against smart_open", ours, theirs, 1.0)
    fits = peak(ours) <= MOST_MEGABYTES
    yield "Peak memory, writing", f"{peak(ours):.0f} MB", f"≤ {MOST_MEGABYTES} MB", fits
    setting = f"parts of {best['part_size'] >> 20} MiB, checksums {best['checksums']}"
    yield "Peak memory, smart_open", f"{peak(theirs):.0f} MB ({setting})", "", None


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.caching", description=__doc__)
    parser.add_argument("half", nargs="?", choices=("cache", "write"), help="by default both")
    parser.add_argument("--rounds", type=int, default=3, help="runs for each median (default 3)")
    parser.add_argument("--tiny", action="store_true", help="little data, only to see that it runs")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    data, size = (Lines(2, 8_000_000), 20_000_000) if arguments.tiny else (LARGE.data, 10**9)
    isolate(None)
    BUCKET.mkdir(parents=True, exist_ok=True)
    halves = {"cache": caching(data, arguments.rounds), "write": writing(size, arguments.rounds)}
    wanted = [rows for name, rows in halves.items() if arguments.half in (None, name)]
    return report_rows([row for rows in wanted for row in rows])


if __name__ == "__main__":
    sys.exit(main())
