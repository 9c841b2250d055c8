"""Drawing records and batches from a buffer, on the event loop or off it.

A strategy's `take` is tentative. Its batch is a proposal, and the records leave the buffer only
when the caller receives it. So a cancellation, or a result that is not collected, consumes nothing.
"""

from collections.abc import AsyncGenerator
from itertools import islice
from typing import Any, NamedTuple, NoReturn, cast

from aioshard.arguments import seconds, whole_number
from aioshard.batching import AsArrow, ByCount, PayloadStrategy, View
from aioshard.protocols import BatchStrategy
from aioshard.reading.consume.arrow_rows import ArrowQueue
from aioshard.reading.consume.buffer import Buffer
from aioshard.runtime.signals import Waiter


class BufferFeed:
    """Looks into the buffer from `position`, which counts all records since the start."""

    def __init__(self, buffer: Buffer, waiter: Waiter) -> None:
        self._buffer = buffer
        self._waiter = waiter
        self.position = buffer.delivered
        self.view: View = "records"

    @property
    def exhausted(self) -> bool:
        return self._buffer.ended

    async def peek(self, n: int, max_wait: float | None = None) -> list[Any]:
        return self._ahead(await self.count(n, max_wait))

    async def peek_ready(self) -> list[Any]:
        await self._fill(max(self.position, self._buffer.delivered) + 1)
        return self._ahead(len(self._buffer.records))

    async def count(self, n: int, max_wait: float | None = None) -> int:
        whole_number("n", n, minimum=1)
        if max_wait is not None:
            seconds("max_wait", max_wait, allow_zero=True)
        buffer = self._buffer
        await self._fill(self.position + n, max_wait)
        while (ready := len(buffer.records) - self._lead()) <= 0 and not buffer.ended:
            await self._fill(max(self.position, buffer.delivered) + 1)
        if ready <= 0 and buffer.fault is not None:
            raise buffer.fault
        return max(0, min(n, ready))

    def take(self, n: int) -> list[Any]:
        self._buffer.look_as(self.view)
        records = self._ahead(whole_number("n", n, minimum=0))
        if len(records) < n:
            raise ValueError(f"take({n}) asks for more records than peek has shown")
        self.position += n
        return records

    @property
    def holds_arrow(self) -> bool:
        return self.view == "arrow"

    @property
    def schemas(self) -> list[Any]:
        return self._buffer.supply.schemas()

    async def count_group(self) -> int:
        buffer = self._buffer
        while not (count := cast(ArrowQueue, buffer.records).group_end(self._lead())):
            if buffer.ended:
                return await self.count(len(buffer.records) + 1)
            await self._fill(buffer.delivered + len(buffer.records) + 1)
        return count

    def take_tables(self, n: int) -> list[Any]:
        tables = cast(ArrowQueue, self._buffer.records).tables(self._lead(), n)
        self.position += n
        return tables

    async def _fill(self, until: int, max_wait: float | None = None) -> None:
        await self._buffer.fill(until, self._waiter, self.view, max_wait)

    def _lead(self) -> int:
        # Below zero, another consumer has overtaken us, and our proposal will be turned down.
        return max(0, self.position - self._buffer.delivered)

    def _ahead(self, n: int) -> list[Any]:
        low, records = self._lead(), self._buffer.records
        high = min(low + n, len(records))
        if low > len(records) // 2:  # A deque is walked from one of its ends.
            return list(islice(reversed(records), len(records) - high, max(0, len(records) - low)))[
                ::-1
            ]
        return list(islice(records, low, high))


class Proposal(NamedTuple):
    """A batch, made of the records from `start` up to `stop`."""

    batch: Any
    start: int
    stop: int
    view: View


class Proposer:
    """Runs a strategy, and starts it again after a cancellation."""

    def __init__(self, buffer: Buffer, strategy: BatchStrategy[Any, Any], waiter: Waiter) -> None:
        self.buffer = buffer
        self._strategy = strategy
        self._waiter = waiter
        self._feed = BufferFeed(buffer, waiter)
        if isinstance(strategy, PayloadStrategy):
            self._feed.view = strategy._view
        self._batches: AsyncGenerator[Any, None] | None = None

    async def propose(self, start: int) -> Proposal | None:
        """The batch that begins at this record, or `None` at the end or the buffer's fault."""
        buffer, feed = self.buffer, self._feed
        buffer.check()
        if isinstance(self._strategy, AsArrow) and self._batches is None:
            if not buffer.fault:
                await wait_until_open(buffer, self._waiter)
            feed.view = "arrow" if buffer.supply.gives_arrow else "records"
        while True:
            buffer.look_as(feed.view)
            feed.position, view_changes = start, buffer.view_changes
            batches, self._batches = self._batches or self._strategy(feed), None
            try:
                batch = await anext(batches)
            except Exception as error:
                if isinstance(error, StopAsyncIteration) or error is buffer.fault:
                    return None
                # Another consumer may have emptied the buffer between its `peek` and its `take`.
                if view_changes == buffer.view_changes and start >= buffer.delivered:
                    raise
                if start < buffer.delivered:
                    return Proposal(None, start, start, feed.view)  # It will not be accepted.
            else:
                self._batches = batches
                return Proposal(batch, start, feed.position, feed.view)


def plain_size(strategy: BatchStrategy[Any, Any]) -> int:
    """The size of lists that can be taken straight from the buffer, or zero."""
    return strategy.n if type(strategy) is ByCount and strategy.max_wait is None else 0


async def has_batch(buffer: Buffer, size: int, waiter: Waiter) -> bool:
    """Whether a full list is ready. If not, the strategy says what the last one is."""
    await buffer.fill(buffer.delivered + size, waiter)
    return len(buffer.records) >= size


async def can_accept(buffer: Buffer, proposal: Proposal, waiter: Waiter) -> bool:
    """Whether a proposal's records are the next, and at hand. If so, `accept` it with no await."""
    buffer.check()
    if buffer.delivered == proposal.start and not buffer.has(proposal.stop, proposal.view):
        await buffer.fill(proposal.stop, waiter, proposal.view)  # A change of view emptied it.
    return buffer.delivered == proposal.start and buffer.has(proposal.stop, proposal.view)


def accept(buffer: Buffer, proposal: Proposal) -> None:
    buffer.drop(proposal.stop - proposal.start)


def as_strategy(buffer: Buffer, strategy: int | BatchStrategy[Any, Any]) -> BatchStrategy[Any, Any]:
    if isinstance(strategy, type):
        raise TypeError(f"batches needs an instance, such as {strategy.__name__}(...)")
    if isinstance(strategy, PayloadStrategy):
        buffer.supply.check_undecoded()
    if isinstance(strategy, AsArrow):
        buffer.supply.check_arrow()
    return strategy if callable(strategy) else ByCount(strategy)


async def wait_until_open(buffer: Buffer, waiter: Waiter) -> None:
    buffer.check()
    try:
        while (signal := buffer.supply.opening()) is not None:
            await waiter.wait(signal)
    except Exception as error:
        buffer.fault, buffer.ended = error, True
        await wait_until_closed(buffer, waiter)
        raise


async def wait_until_closed(buffer: Buffer, waiter: Waiter) -> None:
    while (signal := buffer.supply.closing()) is not None:
        await waiter.wait(signal)


async def conclude(buffer: Buffer, waiter: Waiter) -> NoReturn:
    """Raise the end or the fault, having freed everything if nothing more can be delivered."""
    buffer.check()
    if buffer.ended and (buffer.fault or not buffer.records) and not buffer.one_shard:
        if (fault := buffer.fault) is not None:
            buffer.refuse(lambda: fault)  # Records that `drop_last` left do not hide it.
        await wait_until_closed(buffer, waiter)
    raise buffer.fault or StopAsyncIteration
