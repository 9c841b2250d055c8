"""Groups of asyncio tasks.

These are not anyio's task groups. anyio cancels a task again at every `await`, which would cut
short the clean-up of the SDKs and child processes that run in these tasks.
"""

import asyncio
import sys
from collections.abc import Callable, Coroutine, Iterable
from contextlib import AbstractContextManager, aclosing, nullcontext
from typing import Any, TypeVar

A = TypeVar("A")
T = TypeVar("T")


class Tasks:
    """Background tasks that `aclose` cancels. A task's error reaches only whoever awaits it."""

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
            task.exception()  # Or asyncio would log the error of an unused read-ahead.

    async def aclose(self) -> None:
        while self._running:
            for task in self._running:
                task.cancel()
            await asyncio.wait(self._running)


def has_failed(task: asyncio.Task[Any]) -> bool:
    return task.done() and (task.cancelled() or task.exception() is not None)


def shielded() -> AbstractContextManager[object]:
    """Shields a block from the caller's anyio cancel scopes. Without anyio, there are none."""
    if "anyio" not in sys.modules:  # Importing it takes about 25 ms.
        return nullcontext()
    import anyio

    return anyio.CancelScope(shield=True)


async def gather(*work: Coroutine[Any, Any, T]) -> list[T]:
    """Run coroutines at once. The earliest in the list to fail raises, and cancels the rest."""
    async with aclosing(Tasks()) as tasks:
        return [await task for task in [tasks.spawn(each) for each in work]]


async def map_bounded(
    function: Callable[[A], Coroutine[Any, Any, T]], items: Iterable[A], most: int = 512
) -> list[T]:
    """The results in order, with at most `most` calls running. The earliest item to fail raises."""
    todo = list(items)
    rest, results, errors = enumerate(todo), dict[int, T](), dict[int, Exception]()
    running: dict[int, asyncio.Task[None] | None] = {}

    async def work() -> None:
        while not errors and (found := next(rest, None)) is not None:
            index, item = found
            running[index] = asyncio.current_task()
            try:
                results[index] = await function(item)
            except Exception as error:
                errors[index] = error
                for later, task in running.items():
                    if later > index and task is not None:
                        task.cancel()
            finally:
                del running[index]

    async with aclosing(Tasks()) as tasks:
        if workers := [tasks.spawn(work()) for _ in range(min(most, len(todo)))]:
            await asyncio.wait(workers)
    if errors:
        raise errors[min(errors)]
    for worker in workers:
        worker.result()
    return [results[index] for index in range(len(todo))]
