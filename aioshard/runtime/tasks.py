"""The tasks and threads that a client owns.

Tasks are asyncio's own: the SDKs that run in them clean up with further awaits, which anyio's
repeated cancellation would cut short.
"""

import asyncio
import sys
from collections.abc import Coroutine
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

T = TypeVar("T")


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


def has_failed(task: asyncio.Task[Any]) -> bool:
    return task.done() and (task.cancelled() or task.exception() is not None)


def shielded() -> AbstractContextManager[object]:
    """From the caller's anyio cancel scopes. There are none unless their slow import is done."""
    if "anyio._backends._asyncio" not in sys.modules:
        return nullcontext()
    import anyio

    return anyio.CancelScope(shield=True)


async def gather(*work: Coroutine[Any, Any, T]) -> list[T]:
    """Run coroutines at once. The earliest in the list to fail raises, and the rest end."""
    tasks = Tasks()
    try:
        return [await task for task in [tasks.spawn(each) for each in work]]
    finally:
        await tasks.aclose()
