"""What a race found, its verdict, and its file in `.bench/`."""

import json
from dataclasses import asdict, dataclass

from tests.benchmarks.job import KEPT, KIB, MIB, Job

OUTCOMES = KEPT / "outcomes"


@dataclass(frozen=True)
class Figures:
    seconds: float
    cpu_seconds: float
    megabytes: float
    requests: float = 0
    fetched: float = 0
    store_cpu_seconds: float = 0
    worker_cpu_seconds: float = 0
    """The part of `cpu_seconds` that worker threads and child processes spent."""
    cut_short: bool = False
    """Then `seconds` is projected from the pace, and the rest describe only a part of the job."""


@dataclass(frozen=True)
class Result:
    name: str
    knobs: dict[str, int]
    figures: Figures
    runs: int
    """Those of which the figures are medians; 0 for the best single run of a sweep."""
    rival: bool
    versions: dict[str, str]


def in_words(knobs):
    def amount(name, value):
        if name not in ("part", "gap") or not value:
            return value
        return f"{value / MIB:g} MiB" if value >= MIB else f"{value / KIB:g} KiB"

    return ", ".join(f"{name} {amount(name, value)}" for name, value in knobs.items())


@dataclass(frozen=True)
class Outcome:
    job: Job
    size: int
    machine: str
    ours: Result
    peers: list[Result]

    @property
    def fastest(self):
        """Among the rivals that took turns with aioshard."""
        rivals = (peer for peer in self.peers if peer.rival and peer.runs)
        return min(rivals, key=lambda peer: peer.figures.seconds)

    def ratio_to(self, peer):
        return peer.figures.seconds / self.ours.figures.seconds

    @property
    def ratio(self):
        return self.ratio_to(self.fastest)

    def targets(self):
        """Each of the job's targets in words, and whether it is met."""
        job, ours = self.job, self.ours.figures
        if job.min_ratio:
            yield f"≥ {job.min_ratio}×", self.ratio >= job.min_ratio
        if job.max_seconds:
            yield f"≤ {job.max_seconds} s", ours.seconds <= job.max_seconds
        if job.max_megabytes:
            yield f"≤ {job.max_megabytes} MB", ours.megabytes <= job.max_megabytes
        if job.max_requests:
            yield f"≤ {job.max_requests} requests", ours.requests <= job.max_requests
        if most := job.max_extra_requests:
            extra = ours.requests / self.fastest.figures.requests - 1
            yield f"≤ +{most:.0%} requests ({extra:+.1%})", extra <= most
        if most := job.max_fetched:
            share = ours.fetched / self.size
            yield f"≤ {most:.0%} of the bytes ({share:.1%})", share <= most

    def goals(self):
        job = self.job
        if job.goal_ratio:
            yield f"{job.goal_ratio}×", self.ratio >= job.goal_ratio
        if job.goal_rate:
            rate = self.size / self.ours.figures.seconds
            yield f"{job.goal_rate / 1e6:,.0f} MB/s", rate >= job.goal_rate
        if most := job.goal_parent_share:
            share = 1 - self.ours.figures.worker_cpu_seconds / self.ours.figures.cpu_seconds
            yield f"the parent has < {most:.0%} of the CPU ({share:.1%})", share < most

    @property
    def met(self):
        return all(met for _, met in self.targets())

    def save(self):
        """Without the targets, so that a report judges by today's."""
        results = [asdict(result) for result in (self.ours, *self.peers)]
        saved = {"size": self.size, "machine": self.machine, "results": results}
        OUTCOMES.mkdir(exist_ok=True)
        (OUTCOMES / f"{self.job.name}.json").write_text(json.dumps(saved, indent=1))


def saved_outcome(job):
    path = OUTCOMES / f"{job.name}.json"
    if not path.exists():
        return None
    saved = json.loads(path.read_text())
    ours, *peers = (
        Result(**result | {"figures": Figures(**result["figures"])}) for result in saved["results"]
    )
    return Outcome(job, saved["size"], saved["machine"], ours, peers)
