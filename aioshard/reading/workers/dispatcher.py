"""Dividing blocks into jobs for a pool, and passing on their outcomes in order."""

import asyncio
import math
from collections import deque
from concurrent.futures import Future
from contextlib import aclosing
from typing import NamedTuple

from aioshard.arguments import KIB, MIB
from aioshard.fetch.budget import Budget
from aioshard.reading.blocks import ArrowBlock, Block, WorkerBlock
from aioshard.reading.channel import Channel
from aioshard.reading.records import Functions
from aioshard.reading.workers.jobs import Job, Result
from aioshard.reading.workers.pools import Pool
from aioshard.runtime.signals import Signal
from aioshard.runtime.tasks import Tasks
from aioshard.runtime.timeslice import Timeslice

# A job is cut at the first of these. The sizes keep the parent's part of one to a few milliseconds.
_MOST_FRAMES = 4096
_MOST_BYTES = 4 * MIB  # Of its frames, and of its records.
_MOST_GROWTH = 4  # From one job to the next, since the first records may be unusually cheap.

# For each worker: jobs that are running or queued, and those with the finished ones that wait.
_UNFINISHED_JOBS, _MOST_JOBS = 2, 8
_PASSED_ON = 1 * MIB  # Finished work in the consumer's channel, where a job counts as at least...
_SMALLEST_JOB = 256 * KIB  # ...this much.


class _Submitted(NamedTuple):
    """A job's blocks, its result to come, and the bytes that it is expected to hold."""

    blocks: list[WorkerBlock]
    result: Future[Result] | None
    size: int


class Dispatcher:
    """Keeps a pool busy with the blocks of one channel, and puts them in another. It runs on the
    event loop, so the workers go on while the caller is busy.
    """

    def __init__(
        self, source: Channel, sink: Channel, pool: Pool, functions: Functions, budget: Budget
    ) -> None:
        self._source, self._sink = source, sink
        self._pool = pool
        self._functions = functions
        self._budget = budget
        self._jobs: deque[_Submitted] = deque()
        self._unfinished = 0
        self._changed = asyncio.Event()
        self._timeslice = Timeslice()
        self._sequence = self._frame = 0
        self._frames_in_job = 1
        self._record_size = 0.0

    async def run(self) -> None:
        await self._sink.asked.wait()  # The first call shows the view, and whether it is by shard.
        self._source.by_shard = self._sink.by_shard
        async with aclosing(Tasks()) as tasks:
            submitting = tasks.spawn(self._submit_all())
            submitting.add_done_callback(lambda _: self._changed.set())
            while self._jobs or not submitting.done():
                if self._jobs:
                    await self._pass_on(self._jobs[0])
                    self._jobs.popleft()
                    self._changed.set()
                else:
                    await self._wait_for_change()
            submitting.result()

    async def _submit_all(self) -> None:
        while True:
            while not self._has_room():
                await self._wait_for_change()
            await self._timeslice.yield_if_due()
            if (blocks := self._take_blocks()) is None:
                return
            if isinstance(blocks, Signal):
                await blocks.wait(since=self._blocked_since)
            else:
                self._submit(blocks)

    def _has_room(self) -> bool:
        workers, jobs = self._pool.workers, self._jobs
        if len(jobs) < workers:
            return True
        return (
            self._unfinished < _UNFINISHED_JOBS * workers
            and len(jobs) < _MOST_JOBS * workers
            and sum(job.size for job in jobs) < self._budget.share // 4
        )

    def _blocked_since(self) -> float:
        return math.inf if self._jobs else self._sink.blocked_since()

    def _take_blocks(self) -> list[WorkerBlock] | Signal | None:
        """The frames at hand for one job, or a signal to wait for, or `None` at the end."""
        blocks: list[WorkerBlock] = []
        frames, size = self._frames_in_job, 0
        self._source.abandoned = self._sink.abandoned
        while frames > 0 and size < _MOST_BYTES:
            block = self._source.get(self._sequence)
            if not isinstance(block, Block):
                return blocks or block
            low, count = self._frame, block.count()
            high = count
            if needs_worker := self._needs_worker(block):
                fitting = 1 + count * (_MOST_BYTES - size) // (block.size + 1)
                high = min(count, low + min(frames, fitting))
                if self._sink.view == "arrow" and isinstance(block, ArrowBlock):
                    high = min(high, block.row_group_end(low))
            blocks.append(WorkerBlock(block, low, high, self._sink.view if needs_worker else None))
            frames -= (high - low or 1) if needs_worker or not count else frames
            size += blocks[-1].size
            self._sequence, self._frame = (
                (block.sequence, high) if high < count else (block.sequence + 1, 0)
            )
        return blocks

    def _needs_worker(self, block: Block) -> bool:
        view, has_where = self._sink.view, self._functions.where is not None
        is_decoded = view == "records" or (view == "arrow" and has_where)
        return is_decoded and block.count() > 0 and block.step is not self._sink.abandoned

    def _submit(self, blocks: list[WorkerBlock]) -> None:
        result, frames = None, sum(each.high - each.low for each in blocks if each.view)
        if frames:
            pickles = self._pool.pickles
            parts = [
                each.block.encoded(each.low, each.high, to_pickle=pickles)
                for each in blocks
                if each.view
            ]
            result = self._pool.submit(self._functions, Job(parts, self._sink.view == "records"))
            self._unfinished += 1
            asyncio.wrap_future(result).add_done_callback(lambda _: self._learn(result, frames))
        size = sum(each.size for each in blocks) + int(frames * self._record_size)
        self._jobs.append(_Submitted(blocks, result, size))
        self._changed.set()

    def _learn(self, future: Future[Result], frames: int) -> None:
        """Size the next jobs by one that has finished."""
        self._unfinished -= 1
        self._changed.set()
        if future.cancelled():
            return
        _, seconds, size = future.result()
        self._record_size = size / frames
        fitting = frames * min(self._pool.job_seconds / (seconds + 1e-9), _MOST_BYTES / (size + 1))
        most = min(_MOST_FRAMES, max(self._frames_in_job, _MOST_GROWTH * frames))
        self._frames_in_job = max(1, min(round(fitting), most))

    async def _pass_on(self, job: _Submitted) -> None:
        size = job.size
        if job.result is not None:
            while not job.result.done():
                await self._wait_for_change()
            outcomes, _, size = job.result.result()
            for block, outcome in zip([b for b in job.blocks if b.view], outcomes, strict=True):
                block.outcome = outcome
        job.blocks[0].size += max(size, _SMALLEST_JOB)
        for block in job.blocks:
            self._sink.put(block)
        if (room := self._sink.room(_PASSED_ON)) is not None:
            await room.wait()

    async def _wait_for_change(self) -> None:
        self._changed.clear()
        await self._changed.wait()
