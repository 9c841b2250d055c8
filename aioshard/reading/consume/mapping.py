"""`map`: calling an async function on several batches at once, with results in order."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

from aioshard.protocols import BatchStrategy
from aioshard.reading.consume.batches import PendingBatch, StrategyRunner
from aioshard.reading.consume.buffer import Buffer
from aioshard.runtime.signals import LoopWaiter


class Mapper:
    """The records of a call in flight stay in the buffer until its result is delivered."""

    def __init__(
        self,
        buffer: Buffer,
        strategy: BatchStrategy[Any, Any],
        function: Callable[[Any], Awaitable[Any]],
        concurrency: int,
    ) -> None:
        self._buffer = buffer
        self._strategy = strategy
        self._function = function
        self._concurrency = concurrency
        self._waiter = LoopWaiter()
        self._changed = asyncio.Event()
        self._waits_began: list[float] = []
        self._calls: deque[tuple[PendingBatch, asyncio.Task[Any]]] = deque()
        self._feeder: asyncio.Task[None] | None = None
        self._start_over()

    async def next(self) -> Any:
        buffer = self._buffer
        buffer.provider.check_loop()
        if not buffer.ended:
            await buffer.wait_until_open(self._waiter)
        while True:
            buffer.check()
            if (self._calls[0][0].start if self._calls else self._next_start) != buffer.delivered:
                self._start_over()
            if self._calls and self._calls[0][1].done():
                pending, call = first = self._calls[0]
                if not await pending.is_next(buffer, self._waiter):
                    if self._calls and self._calls[0] is first:
                        self._start_over()
                elif self._calls and self._calls[0] is first:
                    result = call.result()
                    pending.deliver(buffer)
                    self._calls.popleft()
                    self._top_up()
                    return result
                continue
            if not self._calls and isinstance(self._outcome, Exception):
                raise self._outcome
            if not self._calls and (self._outcome or buffer.provider.stopping.is_set):
                await buffer.raise_end(self._waiter)
            self._top_up()
            self._changed.clear()
            self._waits_began.append(began := time.monotonic())
            try:
                await self._changed.wait()
            finally:
                self._waits_began.remove(began)

    def _blocked_since(self) -> float:
        """Waiting for records holds up the user only if there is no call to wait for."""
        return math.inf if self._calls else min(self._waits_began, default=math.inf)

    def _start_over(self) -> None:
        for task in (self._feeder, *(call for _, call in self._calls)):
            if task is not None:
                task.cancel()
        self._calls.clear()
        self._feeder = None
        waiter = LoopWaiter(self._blocked_since)
        self._runner = StrategyRunner(self._buffer, self._strategy, waiter)
        self._next_start = self._buffer.delivered
        self._outcome: Exception | bool | None = None

    def _top_up(self) -> None:
        idle = self._feeder is None or self._feeder.done()
        if idle and self._outcome is None and len(self._calls) < self._concurrency:
            self._feeder = self._spawn(self._feed())

    def _spawn(self, work: Any) -> asyncio.Task[Any]:
        task = self._buffer.provider.tasks.spawn(work)
        task.add_done_callback(lambda _: self._changed.set())
        return task

    async def _feed(self) -> None:
        try:
            while len(self._calls) < self._concurrency:
                pending = await self._runner.batch_at(self._next_start)
                if pending is None:
                    self._outcome = True
                    return
                if pending.start < self._buffer.delivered:
                    return  # Another consumer took its records, so `next` starts over.
                self._next_start = pending.stop
                self._calls.append((pending, self._spawn(self._call(pending.batch))))
        except Exception as error:
            self._outcome = error

    async def _call(self, batch: Any) -> Any:
        try:
            return await self._function(batch)
        except StopAsyncIteration as error:
            raise RuntimeError("the mapped function raised StopAsyncIteration") from error
