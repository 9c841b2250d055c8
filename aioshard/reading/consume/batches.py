"""Running a batch strategy over a buffer, on the event loop or off it.

A strategy's `take` removes nothing from the buffer. It only moves the feed's position, and the
records leave when the caller receives the batch. So a cancelled call, or a `map` result that is
never collected, consumes nothing.
"""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple, cast

from aioshard.arguments import seconds, whole_number
from aioshard.batching import AsArrow, ByCount, PayloadStrategy, ReaderFeed, View
from aioshard.protocols import BatchStrategy
from aioshard.reading.consume.arrow_rows import ArrowQueue
from aioshard.reading.consume.buffer import Buffer
from aioshard.runtime.signals import Waiter


class PendingBatch(NamedTuple):
    """A batch of the records from number `start` up to `stop`, which are still in the buffer."""

    batch: Any
    start: int
    stop: int
    view: View

    async def is_next(self, buffer: Buffer, waiter: Waiter) -> bool:
        """Whether its records are the next, and at hand. If so, `deliver` it with no await."""
        buffer.check()
        if buffer.delivered == self.start and not buffer.has(self.stop, self.view):
            await buffer.fill(self.stop, waiter, self.view)  # A change of view emptied it.
        return buffer.delivered == self.start and buffer.has(self.stop, self.view)

    def deliver(self, buffer: Buffer) -> None:
        buffer.drop(self.stop - self.start)


@dataclass(slots=True)
class _Taken:
    """The records that a strategy has taken for its next batch, through any of its feeds."""

    start: int = 0
    stop: int = 0
    view: View = "records"
    view_changes: int = 0
    """The buffer's count when a feed last filled it."""


class _RecordsGoneError(Exception):
    """Another consumer took the records, or changed the view, between `peek` and `take`."""


class BufferFeed(ReaderFeed):
    """The feed that a strategy is given. It shows the buffer in one view."""

    def __init__(self, buffer: Buffer, waiter: Waiter, taken: _Taken, view: View) -> None:
        self._buffer = buffer
        self._waiter = waiter
        self._taken = taken
        self.view = view

    @property
    def exhausted(self) -> bool:
        return self._buffer.ended

    async def peek(self, n: int, max_wait: float | None = None) -> list[Any]:
        return self._ahead(await self.count(n, max_wait))

    async def peek_ready(self) -> list[Any]:
        await self._fill(max(self._taken.stop, self._buffer.delivered) + 1)
        return self._ahead(len(self._buffer.records))

    async def count(self, n: int, max_wait: float | None = None) -> int:
        whole_number("n", n, minimum=1)
        if max_wait is not None:
            seconds("max_wait", max_wait, allow_zero=True)
        buffer = self._buffer
        await self._fill(self._taken.stop + n, max_wait)
        while (ready := len(buffer.records) - self._skipped()) <= 0 and not buffer.ended:
            await self._fill(max(self._taken.stop, buffer.delivered) + 1)
        if ready <= 0 and buffer.fault is not None:
            raise buffer.fault
        return max(0, min(n, ready))

    def take(self, n: int) -> list[Any]:
        low = self._advance(whole_number("n", n, minimum=0))
        return self._slice(low, low + n)

    async def in_view(self, view: View) -> "BufferFeed":
        buffer = self._buffer
        buffer.provider.check_view(view)
        if view == "arrow":
            if not buffer.fault:
                buffer.provider.expect_arrow()
                await buffer.wait_until_open(self._waiter)
            view = view if buffer.provider.gives_arrow else "records"
        return BufferFeed(buffer, self._waiter, self._taken, view)

    def schemas(self) -> list[Any]:
        return self._buffer.provider.schemas() if self._buffer.provider.is_open else []

    def fixed_schema(self) -> Any:
        return self._buffer.provider.fixed_schema if self._buffer.provider.is_open else None

    async def count_row_group(self, otherwise: int) -> int:
        buffer = self._buffer
        if not buffer.provider.has_row_groups:
            return await self.count(otherwise)
        await self._fill(0)
        while not (count := cast(ArrowQueue, buffer.records).row_group_end(self._skipped())):
            if buffer.ended:
                return await self.count(len(buffer.records) + 1)
            await self._fill(buffer.delivered + len(buffer.records) + 1)
        return count

    def take_tables(self, n: int) -> list[Any]:
        low = self._advance(n)
        return cast(ArrowQueue, self._buffer.records).tables(low, n)

    async def _fill(self, until: int, max_wait: float | None = None) -> None:
        await self._buffer.fill(until, self._waiter, self.view, max_wait)
        self._taken.view_changes = self._buffer.view_changes

    def _advance(self, n: int) -> int:
        """Count `n` more records as taken, and give the place in the buffer of the first."""
        buffer, taken, low = self._buffer, self._taken, self._skipped()
        if n and not buffer.has(buffer.delivered + low + n, self.view):
            if taken.view_changes != buffer.view_changes or taken.start < buffer.delivered:
                raise _RecordsGoneError
            raise ValueError(f"take({n}) asks for more records than peek has shown")
        if n and taken.stop > taken.start and taken.view != self.view:
            # A record that cannot be decoded may be skipped in one view and counted in another.
            raise ValueError("one batch cannot take records, payloads and Arrow rows together")
        if n:
            taken.stop, taken.view = taken.stop + n, self.view
        return low

    def _skipped(self) -> int:
        """How many of the buffer's records lie before the feed's position."""
        return max(0, self._taken.stop - self._buffer.delivered)

    def _ahead(self, n: int) -> list[Any]:
        low = self._skipped()
        return self._slice(low, min(low + n, len(self._buffer.records)))

    def _slice(self, low: int, high: int) -> list[Any]:
        records = self._buffer.records
        if low >= high:
            return []
        if low > (size := len(records)) // 2:  # A deque is walked from one of its ends.
            return list(islice(reversed(records), size - high, size - low))[::-1]
        return list(islice(records, low, high))


class StrategyRunner:
    """Runs a strategy one batch at a time, and starts it again after a cancellation."""

    def __init__(self, buffer: Buffer, strategy: BatchStrategy[Any, Any], waiter: Waiter) -> None:
        self.buffer = buffer
        self._strategy = strategy
        self._taken = _Taken()
        self._feed = BufferFeed(buffer, waiter, self._taken, "records")
        self._batches: AsyncGenerator[Any, None] | None = None

    async def batch_at(self, start: int) -> PendingBatch | None:
        """The batch that begins at this record, or `None` at the end or the buffer's fault."""
        buffer, taken = self.buffer, self._taken
        buffer.check()
        while start >= buffer.delivered:
            taken.start = taken.stop = start
            batches, self._batches = self._batches or self._strategy(self._feed), None
            try:
                batch = await anext(batches)
            except _RecordsGoneError:
                taken.view_changes = buffer.view_changes
                continue
            except Exception as error:
                if isinstance(error, StopAsyncIteration) or error is buffer.fault:
                    return None
                raise
            self._batches = batches
            return PendingBatch(batch, start, taken.stop, taken.view)
        return PendingBatch(None, start, start, "records")  # It is not next, and never will be.


async def one_by_one(feed: Any) -> AsyncGenerator[Any, None]:
    """The strategy whose batches are single records, for `map`."""
    while await feed.count(1):
        yield feed.take(1)[0]


def as_strategy(buffer: Buffer, strategy: int | BatchStrategy[Any, Any]) -> BatchStrategy[Any, Any]:
    """Check the argument of `batches`."""
    if isinstance(strategy, type):
        raise TypeError(f"batches needs an instance, such as {strategy.__name__}(...)")
    if isinstance(strategy, PayloadStrategy | AsArrow):
        buffer.provider.check_view("arrow" if isinstance(strategy, AsArrow) else "stored")
    return strategy if callable(strategy) else ByCount(strategy)


def plain_size(strategy: BatchStrategy[Any, Any]) -> int:
    """The size of lists that can be popped straight from the buffer, or zero."""
    return strategy.n if type(strategy) is ByCount and strategy.max_wait is None else 0
