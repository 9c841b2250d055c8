"""The limits of `workers` that need no peer. The status is 1 on a miss."""

import argparse
import sys
from statistics import median

from tests.benchmarks.bounds import LONGEST_BLOCK, fresh
from tests.benchmarks.jobs.cores import DOCUMENTS
from tests.benchmarks.jobs.formats import Records, write_jsonl_gzip
from tests.benchmarks.report import report_rows
from tests.benchmarks.run import allow_many_files, isolate

MANY, LEAST_GAIN = 16, 14
FEW_NAPS, NAPS, ARRAYS = (
    Records("jsonl.gz", write_jsonl_gzip, count, size=100) for count in (400, 80_000, 4000)
)


def scaling(rounds):
    """One run of each, since sleeping is steady. One worker's pace leaves out its start."""
    one = fresh("cores:naps", FEW_NAPS, FEW_NAPS.count)
    pace = FEW_NAPS.count / (one["seconds"] - one["first"])
    for pool in "threads", "processes":
        run = fresh(f"cores:naps_on_{pool}", NAPS, NAPS.count)
        gain = NAPS.count / run["seconds"] / pace
        measured = f"{gain:.1f}× ({run['seconds']:.1f} s; first record at {run['first']:.2f} s)"
        what = f"A `transform` that sleeps 5 ms, on {MANY} {pool} against one"
        yield what, measured, f"≥ {LEAST_GAIN}×", gain >= LEAST_GAIN


def blocking(rounds):
    for side, data in ("words", DOCUMENTS), ("arrays", ARRAYS):
        runs = [fresh(f"cores:{side}", data, data.count, watch=True) for _ in range(rounds)]
        longest, seconds = (median(run[name] for run in runs) for name in ("longest", "seconds"))
        measured = f"{longest * 1000:.0f} ms, in a run of {seconds:.2f} s"
        what, target = f"Longest block of the loop, {side}", f"< {LONGEST_BLOCK * 1000:g} ms"
        yield what, measured, target, longest < LONGEST_BLOCK


def main():
    parts = {part.__name__: part for part in (scaling, blocking)}
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.cores", description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, help="by default all")
    parser.add_argument("--rounds", type=int, default=3, help="runs for each median (default 3)")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    isolate(None)
    allow_many_files()
    wanted = [part for name, part in parts.items() if arguments.part in (None, name)]
    return report_rows([row for part in wanted for row in part(arguments.rounds)])


if __name__ == "__main__":
    sys.exit(main())
