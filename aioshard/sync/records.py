"""Sync iterators over a buffer. Whoever holds the lock may fill it, on its own thread.

Ctrl-C must not strike between records leaving the buffer and their reaching the caller. So after
`pop` or `deliver`, the code here makes no call and ends no loop body until it has returned.
"""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import repeat, starmap
from typing import Any, Generic, Self, TypeVar, overload

from aioshard.arguments import whole_number
from aioshard.batching import ByCount
from aioshard.protocols import BatchStrategy
from aioshard.reading.consume.batches import (
    PendingBatch,
    StrategyRunner,
    as_strategy,
    one_by_one,
    plain_size,
)
from aioshard.reading.consume.buffer import Buffer
from aioshard.reading.options import check_plain_function
from aioshard.runtime.signals import BlockingWaiter, LoopWaiter, Signal, block_until_any
from aioshard.runtime.threads import Threads
from aioshard.sync.portal import Portal, run_here

T = TypeVar("T")
R = TypeVar("R")

BLOCKING = BlockingWaiter()


class Lock:
    """A mutex that one step of `acquires` takes, and one step of `releases` frees.

    A `with` block ends in a call, after which Ctrl-C could strike and lose what it was returning.
    """

    def __init__(self) -> None:
        lock = threading.Lock()
        self.acquires = starmap(lock.acquire, repeat(()))
        self.releases = starmap(lock.release, repeat(()))


class Records(Generic[T]):
    """Records in order. Several threads may draw from it, and each record goes to one of them."""

    def __init__(self, buffer: Buffer, portal: Portal, lock: Lock, owner: object = None) -> None:
        self._buffer = buffer
        self._portal = portal
        self._lock = lock
        self._owner = owner  # A reader closes when it is dropped, so what it gave keeps it alive.

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        buffer = self._buffer
        if not buffer.needs_lock:
            try:
                for record in buffer.pops:
                    return record  # type: ignore[no-any-return]
            except IndexError:
                pass
        return self._exclusively(self._next_record)

    @overload
    def batches(self, strategy: int | ByCount) -> "Batches[list[T]]": ...
    @overload
    def batches(self, strategy: BatchStrategy[Any, R]) -> "Batches[R]": ...
    def batches(self, strategy: int | BatchStrategy[Any, Any]) -> "Batches[Any]":
        """Lists of this many records, or the batches that a strategy makes.

        `strategy` is a size, `ByCount`, `AsArrow`, `SingleRecord`, `MultiRecord` or your own
        `BatchStrategy`. One that the reader's options rule out is a `ValueError`.

            for batch in reader.batches(256):
                train(batch)
        """
        return Batches(self, as_strategy(self._buffer, strategy))

    def map(self, function: Callable[[T], R], concurrency: int = 8) -> Iterator[R]:
        """The results of a plain function of each record, in order, from `concurrency` threads.

        The state counts only the results that were delivered. The function's exception is raised
        in its turn, and that record stays the reader's next.

            for answer in reader.map(ask_model, concurrency=64):
                print(answer)
        """
        return _Mapped(Batches(self, one_by_one), function, concurrency)

    def _exclusively(self, take: Callable[[Buffer], R]) -> R:
        """Call `take` while no other thread may take a record."""
        self._check_process()
        lock, buffer = self._lock, self._buffer
        for _ in lock.acquires:
            break
        buffer.needs_lock += 1
        try:
            return take(buffer)
        finally:
            buffer.needs_lock -= 1
            for _ in lock.releases:
                break

    def _next_record(self, buffer: Buffer) -> T:
        if not run_here(buffer.has_records(1, BLOCKING)):
            self._raise_end()
        record: T = buffer.pop(1)[0]
        return record

    def _check_process(self) -> None:
        if self._portal.inherited:
            raise forked_error()

    def _raise_end(self) -> None:
        run_here(self._buffer.raise_end(BLOCKING))


def forked_error() -> RuntimeError:
    return RuntimeError(
        "this reader had started before the fork, and stays with the parent; open one in the child"
    )


class Batches(Generic[T]):
    """The iterator that `batches` gives."""

    def __init__(self, records: Records[Any], strategy: BatchStrategy[Any, T]) -> None:
        self._records = records
        self._strategy = strategy
        # Another party's strategy may await anything, so it runs on an event loop.
        self._runs_here = strategy is one_by_one or type(strategy).__module__ == ByCount.__module__
        self._size = plain_size(strategy)
        self._waiter = BLOCKING
        self._runner: StrategyRunner | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        return self._records._exclusively(self._next_batch)

    def map(self, function: Callable[[T], R], concurrency: int = 8) -> Iterator[R]:
        """The results of a plain function of each batch, in order, from this many threads."""
        return _Mapped(Batches(self._records, self._strategy), function, concurrency)

    def _next_batch(self, buffer: Buffer) -> T:
        if self._size and run_here(buffer.has_records(self._size, BLOCKING)):
            return buffer.pop(self._size)  # type: ignore[return-value]
        while True:
            if (pending := self._batch_at(buffer.delivered)) is None:
                self._records._raise_end()
            elif run_here(pending.is_next(buffer, BLOCKING)):
                batch: T = pending.batch
                pending.deliver(buffer)
                return batch

    def _batch_at(self, start: int) -> PendingBatch | None:
        buffer, thread = self._records._buffer, self._records._portal.strategy_thread
        buffer.check()
        if self._runner is None or self._runner.buffer is not buffer:
            waiter = self._waiter if self._runs_here else LoopWaiter()
            self._runner = StrategyRunner(buffer, self._strategy, waiter)
        runner, stopping = self._runner, buffer.provider.stopping
        if self._runs_here:
            return run_here(runner.batch_at(start))
        if stopping.is_set:
            return None  # `raise_end` tells the end of the data from a close.
        thread.keep_until(stopping)  # The strategy's generator lives on that loop.
        return thread.call(partial(runner.batch_at, start), cancel_on=stopping)


class _Call:
    """One call of a mapped function. A `Future` has a lock, which Ctrl-C could leave held."""

    def __init__(self, pending: PendingBatch) -> None:
        self.pending = pending
        self.done = Signal()
        self.is_wanted = True
        self.result: Any = None
        self.error: BaseException | None = None

    def run(self, function: Callable[[Any], Any]) -> None:
        try:
            if self.is_wanted:
                self.result = function(self.pending.batch)
        except StopIteration as error:
            self.error = RuntimeError("the mapped function raised StopIteration")
            self.error.__cause__ = error
        except BaseException as error:
            self.error = error
        self.done.set()


class _ResultReady(Exception):
    pass


class _UntilResult(BlockingWaiter):
    """Gives up waiting for records once there is a result to deliver."""

    def __init__(self, calls: deque[_Call]) -> None:
        self._calls = calls

    async def wait(self, signal: Signal, timeout: float | None = None) -> None:
        block_until_any([signal, self._calls[0].done] if self._calls else [signal], timeout)
        if self._calls and self._calls[0].done.is_set:
            raise _ResultReady


class _Mapped:
    """The records of a call in flight stay in the buffer until its result is delivered."""

    def __init__(self, batches: Batches[Any], function: Callable[[Any], Any], concurrency: int):
        check_plain_function("the mapped function", function)
        self._batches = batches
        self._function = function
        self._concurrency = whole_number("concurrency", concurrency, minimum=1)
        self._calls: deque[_Call] = deque()
        batches._waiter = _UntilResult(self._calls)
        self._pool: Threads | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return self._batches._records._exclusively(self._next_result)

    def _next_result(self, buffer: Buffer) -> Any:
        calls = self._calls
        while True:
            if calls and not run_here(calls[0].pending.is_next(buffer, BLOCKING)):
                while calls:
                    calls.pop().is_wanted = False
            self._top_up(buffer)
            if not calls:
                pool, self._pool = self._pool, None
                if pool is not None:
                    pool.shutdown(cancel_futures=False)
                self._batches._records._raise_end()
            call = calls[0]
            if not call.done.is_set:
                block_until_any([call.done, buffer.provider.stopping])
            if run_here(call.pending.is_next(buffer, BLOCKING)):
                if call.error is not None:
                    raise call.error
                call.pending.deliver(buffer)
                del calls[0]
                return call.result

    def _top_up(self, buffer: Buffer) -> None:
        calls = self._calls
        while len(calls) < self._concurrency:
            start = calls[-1].pending.stop if calls else buffer.delivered
            try:
                pending = self._batches._batch_at(start)
            except Exception:
                if calls:
                    return  # A result is ready, or the error comes again after the results.
                raise
            if pending is None:
                return
            if self._pool is None:
                self._pool = self._new_pool(buffer.provider.stopping)
            self._pool.submit((call := _Call(pending)).run, self._function)
            calls.append(call)

    def _new_pool(self, stopping: Signal) -> Threads:
        """Its threads end when the reader closes, or when this iterator is dropped."""
        pool = Threads(self._concurrency)
        stop = partial(pool.shutdown, wait=False, cancel_futures=False)
        stopping.subscribe(stop)
        weakref.finalize(self, _drop_pool, stopping, stop).atexit = False
        return pool


def _drop_pool(stopping: Signal, stop: Callable[[], None]) -> None:
    stopping.unsubscribe(stop)
    stop()
