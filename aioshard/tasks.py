"""The tasks and threads that a client owns.

Tasks are asyncio's own: the SDKs that run in them clean up with further awaits, which anyio's
repeated cancellation would cut short.
"""

import asyncio
import os
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import anyio

T = TypeVar("T")

# Seconds of pure work after which we let the rest of the event loop run.
_TURN = 0.005


class Tasks:
    """Background tasks that end together. Each hands its own errors to whoever wants them."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.get_running_loop().create_task(work)
        self._running.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled():
            task.exception()  # Marks it as seen: nobody need want a result that was read ahead.

    async def aclose(self) -> None:
        while self._running:
            for task in self._running:
                task.cancel()
            await asyncio.wait(self._running)


async def finish(task: asyncio.Future[None]) -> None:
    """Wait for a clean-up task, which runs to its end even if the caller is cancelled."""
    with anyio.CancelScope(shield=True):
        await asyncio.shield(task)


async def gather(*work: Coroutine[Any, Any, T]) -> list[T]:
    """Run coroutines at once. The earliest in the list to fail raises, and the rest end."""
    tasks = Tasks()
    try:
        return [await task for task in [tasks.spawn(each) for each in work]]
    finally:
        await tasks.aclose()


class Turns:
    """Keeps a task that seldom has to wait from holding the event loop."""

    def __init__(self) -> None:
        self._ends = 0.0

    async def share(self) -> None:
        if time.monotonic() > self._ends:
            await asyncio.sleep(0)
            self._ends = time.monotonic() + _TURN


_this_thread = threading.local()


def claim_thread() -> None:
    _this_thread.ours = True


def on_our_thread() -> bool:
    """Whether a client may be waiting for this thread, which then must not wait for a client."""
    return getattr(_this_thread, "ours", False)


class Threads:
    """Worker threads that start when needed and are gone after `aclose`."""

    def __init__(self, count: int | None = None) -> None:
        self.executor = ThreadPoolExecutor(
            count or min(32, (os.cpu_count() or 1) + 4), "aioshard", claim_thread
        )
        self._jobs: set[Future[Any]] = set()

    def submit(self, function: Callable[..., T], /, *arguments: Any) -> Future[T]:
        job = self.executor.submit(function, *arguments)
        self._jobs.add(job)
        job.add_done_callback(self._jobs.discard)
        return job

    async def run(self, function: Callable[..., T], /, *arguments: Any) -> T:
        """Cancelling the caller abandons a function that has started; `aclose` waits for it."""
        return await asyncio.wrap_future(self.submit(function, *arguments))

    async def aclose(self) -> None:
        self.executor.shutdown(wait=False, cancel_futures=True)
        if jobs := [asyncio.wrap_future(job) for job in self._jobs.copy()]:
            await asyncio.gather(*jobs, return_exceptions=True)
        self.executor.shutdown()
