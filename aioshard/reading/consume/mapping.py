"""`map`: calling an async function on several batches at once, with results in order."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

from aioshard.protocols import BatchStrategy, Feed
from aioshard.reading.consume.batches import (
    Proposal,
    Proposer,
    accept,
    can_accept,
    conclude,
    wait_until_open,
)
from aioshard.reading.consume.buffer import Buffer
from aioshard.runtime.signals import LoopWaiter


async def one_by_one(feed: Feed[Any]) -> AsyncGenerator[Any, None]:
    while await feed.count(1):
        yield feed.take(1)[0]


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
        self._waiters = 0
        self._calls: deque[tuple[Proposal, asyncio.Task[Any]]] = deque()
        self._feeder: asyncio.Task[None] | None = None
        self._start_over()

    async def next(self) -> Any:
        buffer = self._buffer
        buffer.supply.check_loop()
        if not buffer.ended:
            await wait_until_open(buffer, self._waiter)
        while True:
            buffer.check()
            if (self._calls[0][0].start if self._calls else self._proposed) != buffer.delivered:
                self._start_over()
            if self._calls and self._calls[0][1].done():
                proposal, call = first = self._calls[0]
                if not await can_accept(buffer, proposal, self._waiter):
                    if self._calls and self._calls[0] is first:
                        self._start_over()
                elif self._calls and self._calls[0] is first:
                    result = call.result()
                    accept(buffer, proposal)
                    self._calls.popleft()
                    self._top_up()
                    return result
                continue
            if not self._calls and isinstance(self._outcome, Exception):
                raise self._outcome
            if not self._calls and (self._outcome or buffer.supply.stopping.is_set):
                await conclude(buffer, self._waiter)
            self._top_up()
            self._changed.clear()
            self._waiters += 1
            try:
                await self._changed.wait()
            finally:
                self._waiters -= 1

    def _is_waiting_for_records(self) -> bool:
        return bool(self._waiters) and not self._calls

    def _start_over(self) -> None:
        for task in (self._feeder, *(call for _, call in self._calls)):
            if task is not None:
                task.cancel()
        self._calls.clear()
        self._feeder = None
        waiter = LoopWaiter(self._is_waiting_for_records)
        self._proposer = Proposer(self._buffer, self._strategy, waiter)
        self._proposed = self._buffer.delivered
        self._outcome: Exception | bool | None = None

    def _top_up(self) -> None:
        idle = self._feeder is None or self._feeder.done()
        if idle and self._outcome is None and len(self._calls) < self._concurrency:
            self._feeder = self._spawn(self._feed())

    def _spawn(self, work: Any) -> asyncio.Task[Any]:
        task = self._buffer.supply.tasks.spawn(work)
        task.add_done_callback(lambda _: self._changed.set())
        return task

    async def _feed(self) -> None:
        try:
            while len(self._calls) < self._concurrency:
                proposal = await self._proposer.propose(self._proposed)
                if proposal is None:
                    self._outcome = True
                    return
                if proposal.start < self._buffer.delivered:
                    return  # Another consumer took its records, so `next` starts over.
                self._proposed = proposal.stop
                self._calls.append((proposal, self._spawn(self._call(proposal.batch))))
        except Exception as error:
            self._outcome = error

    async def _call(self, batch: Any) -> Any:
        try:
            return await self._function(batch)
        except StopAsyncIteration as error:
            raise RuntimeError("the mapped function raised StopAsyncIteration") from error
