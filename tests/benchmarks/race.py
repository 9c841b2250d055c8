"""Fresh processes take turns at a job."""

import json
import subprocess
import sys
from dataclasses import dataclass, fields
from statistics import median

from tests.benchmarks.job import ROOT, WINDOWS, Job
from tests.benchmarks.stage import prepare, serve


@dataclass(frozen=True)
class Figures:
    seconds: float
    cpu_seconds: float
    megabytes: float
    requests: float
    store_cpu_seconds: float


@dataclass(frozen=True)
class Outcome:
    job: Job
    size: int
    ours: Figures
    peer: Figures
    window: int

    @property
    def ratio(self):
        return self.peer.seconds / self.ours.seconds

    @property
    def met(self):
        fast = self.job.min_ratio is None or self.ratio >= self.job.min_ratio
        lean = self.job.max_megabytes is None or self.ours.megabytes <= self.job.max_megabytes
        return fast and lean


def race(job, rounds, window=None):
    folder = prepare(job.data)
    expected = job.expected(folder)  # Reading the files also brings them into the page cache.
    if window:
        finalists = [window]
    else:
        # One run is noisy, so the sweep's best two windows both race, and the better one stands.
        finalists = sorted(WINDOWS, key=lambda each: run(job, each, expected).seconds)[:2]
    turns = [[run(job, each, expected) for each in (None, *finalists)] for _ in range(rounds)]
    ours, *peers = map(medians, zip(*turns, strict=True))
    peer, window = min(zip(peers, finalists, strict=True), key=lambda pair: pair[0].seconds)
    size = sum(path.stat().st_size for path in folder.iterdir())
    return Outcome(job, size, ours, peer, window)


def command(job):
    return [sys.executable, "-m", "tests.benchmarks.run", job.name]


def run(job, window, expected):
    """One checked run: the peer's at `window`, or with None, ours."""
    label = f"{job.name}, {label_of(job, window)}"
    with serve(job) as (store, options):
        words = [*command(job), "--store", json.dumps(options)]
        words += ["--window", str(window)] if window else []
        done = subprocess.run(words, cwd=ROOT, stdout=subprocess.PIPE, timeout=600)
        if done.returncode:
            sys.exit(f"{label}: the run failed with status {done.returncode}")
        stats = store.stats()
    result = json.loads(done.stdout)
    if (tally := result.pop("tally")) != expected:
        sys.exit(f"{label}: records, batches and digest are {tally}, not {expected}")
    late = result.pop("late_imports")
    note = f" (imported {len(late)} modules on the clock: {' '.join(late[:5])})" if late else ""
    print(f"{label}: {result['seconds']:.2f} s{note}", file=sys.stderr)
    return Figures(**result, requests=stats.requests, store_cpu_seconds=stats.cpu_seconds)


def label_of(job, window):
    library = (job.peer if window else job.ours).partition(":")[0]
    return f"{library} w={window}" if window else library


def medians(runs):
    return Figures(*(median(getattr(run, field.name) for run in runs) for field in fields(Figures)))
