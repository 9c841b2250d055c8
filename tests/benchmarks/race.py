"""Fresh processes take turns at a job."""

import json
import subprocess
import sys
from dataclasses import dataclass, fields
from functools import partial
from statistics import median

from tests.benchmarks.job import ROOT, Job
from tests.benchmarks.stage import prepare, serve


@dataclass(frozen=True)
class Side:
    peer: bool
    window: int | None = None
    gap: int = 0

    def label(self, job):
        library = (job.peer if self.peer else job.ours).partition(":")[0]
        window = f" w={self.window}" if self.window else ""
        return library + window + (f" gap={self.gap >> 10}K" if self.gap else "")


OURS = Side(peer=False)


@dataclass(frozen=True)
class Figures:
    seconds: float
    cpu_seconds: float
    megabytes: float
    requests: float = 0
    store_cpu_seconds: float = 0


@dataclass(frozen=True)
class Outcome:
    job: Job
    size: int
    ours: Figures
    peer: Figures
    peer_side: Side

    @property
    def ratio(self):
        return self.peer.seconds / self.ours.seconds

    def targets(self):
        """Each of the job's targets in words, and whether it is met."""
        job, ours = self.job, self.ours
        if job.min_ratio:
            yield f"≥ {job.min_ratio}×", self.ratio >= job.min_ratio
        if job.max_seconds:
            yield f"≤ {job.max_seconds} s", ours.seconds <= job.max_seconds
        if job.max_megabytes:
            yield f"≤ {job.max_megabytes} MB", ours.megabytes <= job.max_megabytes
        if job.max_requests:
            yield f"≤ {job.max_requests} requests", ours.requests <= job.max_requests
        if extra := job.max_extra_requests:
            yield f"≤ +{extra:.0%} requests", ours.requests <= (1 + extra) * self.peer.requests

    @property
    def met(self):
        return all(met for _, met in self.targets())


def race(job, rounds, window=None):
    folder = prepare(job.data)
    expected = job.expected(folder)  # This also brings the files into the page cache.
    windows = [window] if window and job.windows else job.windows or [None]
    gaps = job.gaps
    if len(gaps) > 2:
        # Trying every gap at every window would take minutes.
        middle = partial(Side, True, windows[len(windows) // 2])
        gaps = sorted(gaps, key=lambda gap: run(job, middle(gap), expected).seconds)[:2]
    peers = [Side(True, each, gap) for gap in gaps for each in windows]
    if len(peers) > 2:
        # One run is noisy, so the sweep's best two settings both race, and the better one stands.
        peers = sorted(peers, key=lambda side: run(job, side, expected).seconds)[:2]
    turns = [[run(job, side, expected) for side in (OURS, *peers)] for _ in range(rounds)]
    ours, *theirs = map(medians, zip(*turns, strict=True))
    figures, peer = min(zip(theirs, peers, strict=True), key=lambda pair: pair[0].seconds)
    size = sum(path.stat().st_size for path in folder.iterdir())
    return Outcome(job, size, ours, figures, peer)


def command(job):
    return [sys.executable, "-m", "tests.benchmarks.run", job.name]


def run(job, side, expected):
    """One checked run."""
    label = f"{job.name}, {side.label(job)}"
    with serve(job) as (store, options):
        words = [*command(job), "--store", json.dumps(options)]
        words += ["--peer"] if side.peer else []
        words += ["--window", str(side.window)] if side.window else []
        words += ["--gap", str(side.gap)] if side.gap else []
        done = subprocess.run(words, cwd=ROOT, stdout=subprocess.PIPE, timeout=600)
        if done.returncode:
            sys.exit(f"{label}: the run failed with status {done.returncode}")
        result = json.loads(done.stdout)
        if store is not None:
            stats = store.stats()
            result |= {"requests": stats.requests, "store_cpu_seconds": stats.cpu_seconds}
    if (tally := result.pop("tally")) != expected:
        sys.exit(f"{label}: records, batches and digest are {tally}, not {expected}")
    late = result.pop("late_imports")
    note = f" (imported {len(late)} modules on the clock: {' '.join(late[:5])})" if late else ""
    print(f"{label}: {result['seconds']:.3f} s{note}", file=sys.stderr)
    return Figures(**result)


def medians(runs):
    return Figures(*(median(getattr(run, field.name) for run in runs) for field in fields(Figures)))
