"""A job, and the code that does it in a worker thread or process."""

import time
from typing import NamedTuple

from aioshard.reading.records import Encoded, Failure, Functions, Outcome, estimate_size


class Job(NamedTuple):
    """Frames from one or more blocks. Arrow batches need only to know which `where` kept."""

    parts: list[Encoded]
    wants_records: bool


class Result(NamedTuple):
    """An outcome for each part of a job, the time that they took, and the bytes that they hold."""

    outcomes: list[Outcome]
    seconds: float = 0.0
    size: int = 0


def failed(error: BaseException, parts: int) -> Result:
    return Result([Outcome(failure=Failure(0, error)) for _ in range(parts)])


def do_job(functions: Functions, job: Job) -> Result:
    began = time.perf_counter()
    try:
        outcomes = [functions.apply(part) for part in job.parts]
    except BaseException as error:  # Such as `SystemExit`, which must reach the caller.
        return failed(error, len(job.parts))
    for outcome in () if job.wants_records else outcomes:
        outcome.records = []
    seconds = time.perf_counter() - began
    return Result(outcomes, seconds, sum(estimate_size(each.records, 5) for each in outcomes))
