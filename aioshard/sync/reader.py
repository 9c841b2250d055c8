"""The sync reader."""

import weakref
from collections.abc import Callable, Iterator
from typing import Any, Generic, Self, TypeVar

from aioshard.plan.state import State
from aioshard.reading.consume.batches import wait_until_open
from aioshard.reading.consume.buffer import Buffer
from aioshard.reading.consume.provider import Stats, Supply
from aioshard.reading.consume.state import Outlet
from aioshard.shard import Shard
from aioshard.sync.loops import PATIENCE, after_fork, wait_until_closed
from aioshard.sync.portal import Portal, run_here
from aioshard.sync.records import BLOCKING, Lock, Records, forked_error

T = TypeVar("T")


def _close(supply: Supply, portal: Portal, timeout: float | None) -> None:
    if not portal.inherited:
        wait_until_closed(supply.closing, timeout)


class Reader(Records[T]):
    """What `open` and `mix` give. It opens when first used, and closes at the end, by `with` or
    `close`, or when it is dropped.
    """

    def __init__(self, assemble: Callable[[], tuple[Supply, Portal]]) -> None:
        """`assemble` is called again in a forked child, if the reader had not started."""
        self._assemble = assemble
        self._by_shard = False
        self._set_up()
        after_fork(self, Reader._mark_inherited)

    def _set_up(self) -> None:
        supply, portal = self._assemble()
        self._outlet = Outlet(supply)
        super().__init__(self._outlet.buffer, portal, Lock())
        if self._by_shard:
            self._outlet.begin_by_shard()
        # At exit, the loop threads close their scopes instead.
        finalizer = weakref.finalize(self, _close, supply, portal, PATIENCE)
        finalizer.atexit = False
        supply.stopping.subscribe(finalizer.detach)

    def __enter__(self) -> Self:
        try:
            self._open()
        except BaseException:
            _close(self._outlet.supply, self._portal, PATIENCE)
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop reading and free everything. Any thread may call it, and more than once."""
        _close(self._outlet.supply, self._portal, None)

    @property
    def shards(self) -> list[Shard]:
        self._open()
        return self._outlet.shards()

    @property
    def schema(self) -> Any:
        """A `pyarrow.Schema` of the chosen columns if the format is columnar, or else `None`."""
        self._open()
        return self._outlet.schema()

    @property
    def stats(self) -> Stats:
        return self._outlet.stats()

    def state_dict(self) -> State:
        """Small JSON that says what the caller has received. Pass it to `open` as `state`."""
        self._open()
        return self._outlet.state()

    def by_shard(self) -> Iterator[tuple[Shard, "ShardRecords[T]"]]:
        """Each shard with its records. One shard's error does not end the rest."""
        self._exclusively(lambda _: self._outlet.begin_by_shard())
        self._by_shard = True
        return _ByShard(self)

    def _open(self) -> None:
        if not self._outlet.supply.is_open():
            self._check_process()
            try:
                run_here(wait_until_open(self._outlet.current, BLOCKING))
            except Exception:
                self.close()
                raise

    def _conclude(self) -> None:
        try:
            super()._conclude()
        finally:
            if self._outlet.supply.stopping.is_set:
                self.close()

    def _mark_inherited(self) -> None:
        self._outlet.current.refuse(forked_error)

    def _check_process(self) -> None:
        if self._portal.inherited:
            if self._outlet.supply.has_started():
                raise forked_error()
            self._set_up()


class ShardRecords(Records[T]):
    """The records of one shard, from `by_shard`."""

    def __init__(self, buffer: Buffer, reader: Reader[T], *, is_whole: bool) -> None:
        super().__init__(buffer, reader._portal, reader._lock, reader)
        self.is_whole = is_whole
        """False if a state goes on with this shard, so that some of its records are not here."""


class _ByShard(Generic[T]):
    def __init__(self, reader: Reader[T]) -> None:
        self._reader = reader

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> tuple[Shard, ShardRecords[T]]:
        return self._reader._exclusively(self._next_shard)

    def _next_shard(self, _: Buffer) -> tuple[Shard, ShardRecords[T]]:
        reader = self._reader
        try:
            step, buffer = run_here(reader._outlet.find_next_shard(BLOCKING))
        except StopIteration:
            reader.close()
            raise
        records = ShardRecords(buffer, reader, is_whole=step.is_whole_shard)
        reader._outlet.enter_shard(step, buffer)
        return step.pieces[0].shard, records
