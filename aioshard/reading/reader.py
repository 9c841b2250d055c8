"""The async reader, and the iterators that it gives."""

import asyncio
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from typing import Any, Generic, NoReturn, Self, TypeVar, cast, overload

from aioshard.arguments import whole_number
from aioshard.batching import ByCount
from aioshard.plan.state import State
from aioshard.protocols import BatchStrategy
from aioshard.reading.consume.batches import (
    Proposer,
    accept,
    as_strategy,
    can_accept,
    conclude,
    has_batch,
    plain_size,
    wait_until_open,
)
from aioshard.reading.consume.buffer import Buffer
from aioshard.reading.consume.mapping import Mapper, one_by_one
from aioshard.reading.consume.provider import Stats, Supply
from aioshard.reading.consume.state import Outlet
from aioshard.runtime.signals import LoopWaiter
from aioshard.shard import Shard

T = TypeVar("T")
R = TypeVar("R")


class _AsyncOnly:
    def __aiter__(self) -> Self:
        return self

    def __iter__(self) -> NoReturn:
        raise TypeError("this is async: use `async for`, or aioshard.sync for a plain `for`")


class Records(_AsyncOnly, Generic[T]):
    """Records in order. Several tasks may draw from it, and each record goes to one of them."""

    def __init__(self, buffer: Buffer, owner: object = None) -> None:
        self._buffer = buffer
        self._owner = owner  # A reader closes when it is dropped, so what it gave keeps it alive.
        self._waiter = LoopWaiter()
        self._turn = asyncio.Lock()

    async def __anext__(self) -> T:
        buffer = self._buffer
        if buffer.holds or not buffer.records:
            buffer.supply.check_loop()
            async with self._turn:
                await buffer.fill(buffer.delivered + 1, self._waiter)
                while not buffer.records and not buffer.ended:
                    await buffer.fill(buffer.delivered + 1, self._waiter)
                if not buffer.records:
                    await conclude(buffer, self._waiter)
        record: T = buffer.records.popleft()
        return record

    @overload
    def batches(self, strategy: int | ByCount) -> "Batches[list[T]]": ...
    @overload
    def batches(self, strategy: BatchStrategy[Any, R]) -> "Batches[R]": ...
    def batches(self, strategy: int | BatchStrategy[Any, Any]) -> "Batches[Any]":
        """Lists of this many records, or what a strategy makes of them."""
        return Batches(self, as_strategy(self._buffer, strategy))

    def map(self, function: Callable[[T], Awaitable[R]], concurrency: int = 8) -> AsyncIterator[R]:
        """The results of an async function, in order. The state counts the results delivered."""
        return _Mapped(self, one_by_one, function, concurrency)


class ShardRecords(Records[T]):
    """The records of one shard, from `by_shard`."""

    def __init__(self, buffer: Buffer, owner: object, *, is_whole: bool) -> None:
        super().__init__(buffer, owner)
        self.is_whole = is_whole
        """False if a state goes on with this shard, so that some of its records are not here."""


class Batches(_AsyncOnly, Generic[T]):
    def __init__(self, records: Records[Any], strategy: BatchStrategy[Any, T]) -> None:
        self._records = records
        self._strategy = strategy
        self._size = plain_size(strategy)
        self._proposer = Proposer(records._buffer, strategy, records._waiter)

    async def __anext__(self) -> T:
        buffer = self._records._buffer
        buffer.supply.check_loop()
        async with self._records._turn:
            buffer.holds += 1
            try:
                if self._size and await has_batch(buffer, self._size, self._records._waiter):
                    return cast(T, buffer.pop(self._size))
                while (proposal := await self._proposer.propose(buffer.delivered)) is not None:
                    if await can_accept(buffer, proposal, self._records._waiter):
                        accept(buffer, proposal)
                        batch: T = proposal.batch
                        return batch
            finally:
                buffer.holds -= 1
            return await conclude(buffer, self._records._waiter)

    def map(self, function: Callable[[T], Awaitable[R]], concurrency: int = 8) -> AsyncIterator[R]:
        """The results of an async function of each batch, in order."""
        return _Mapped(self._records, self._strategy, function, concurrency)


class _Mapped(_AsyncOnly):
    def __init__(
        self,
        records: Records[Any],
        strategy: BatchStrategy[Any, Any],
        function: Callable[[Any], Awaitable[Any]],
        concurrency: int,
    ) -> None:
        if not callable(function):
            raise TypeError(f"map needs an async function, not {function!r}")
        concurrency = whole_number("concurrency", concurrency, minimum=1)
        self._records = records
        self._mapper = Mapper(records._buffer, strategy, function, concurrency)

    async def __anext__(self) -> Any:
        return await self._mapper.next()


class Reader(Records[T]):
    """What `open` and `mix` give. Enter it with `async with`, or await it and call `aclose`.

    A cancelled `__anext__` consumes nothing. After an error, every further call raises it again.
    """

    def __init__(self, supply: Supply) -> None:
        self._outlet = Outlet(supply)
        super().__init__(self._outlet.buffer)
        # Once closed it is let go, since an error or a caller's function may refer back to us.
        supply.stopping.subscribe(weakref.finalize(self, supply.closing).detach)

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        self._outlet.supply.check_loop()
        try:
            await wait_until_open(self._buffer, self._waiter)
        except asyncio.CancelledError:
            await self.aclose()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def __enter__(self) -> NoReturn:
        raise TypeError("this is async: use `async with`, or aioshard.sync for a plain `with`")

    def __exit__(self, *exception: object) -> None:
        """Python looks for this before it calls `__enter__`."""

    async def aclose(self) -> None:
        """Stop reading and free everything. Any task may call it, and more than once."""
        await self._outlet.supply.aclose()

    @property
    def shards(self) -> list[Shard]:
        return self._outlet.shards()

    @property
    def schema(self) -> Any:
        """A `pyarrow.Schema` of the chosen columns if the format is columnar, or else `None`."""
        return self._outlet.schema()

    @property
    def stats(self) -> Stats:
        return self._outlet.stats()

    def state_dict(self) -> State:
        """Small JSON that says what the caller has received. Pass it to `open` as `state`."""
        return self._outlet.state()

    def by_shard(self) -> AsyncIterator[tuple[Shard, ShardRecords[T]]]:
        """Each shard with its records. One shard's error does not end the rest."""
        self._outlet.begin_by_shard()
        return _ByShard(self)


class _ByShard(_AsyncOnly, Generic[T]):
    def __init__(self, reader: Reader[T]) -> None:
        self._reader = reader

    async def __anext__(self) -> tuple[Shard, ShardRecords[T]]:
        reader = self._reader
        reader._outlet.supply.check_loop()
        async with reader._turn:
            step, buffer = await reader._outlet.find_next_shard(reader._waiter)
            reader._outlet.enter_shard(step, buffer)
        return step.pieces[0].shard, ShardRecords(buffer, reader, is_whole=step.is_whole_shard)
