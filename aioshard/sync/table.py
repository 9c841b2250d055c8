"""The sync table."""

import weakref
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Generic, Protocol, Self, SupportsIndex, TypeVar, Unpack, overload

from aioshard.fetch.ranges import Wanted
from aioshard.shard import Position
from aioshard.specs.manifest import Spec
from aioshard.sync.engine import PATIENCE, Engine, run_here
from aioshard.sync.reader import Parts, Reader
from aioshard.sync.records import BLOCKING
from aioshard.table.core import Connection, TableBase
from aioshard.table.layout import Layout
from aioshard.table.local_rows import NO_ROWS, NOT_HERE, local_rows
from aioshard.table.options import TableSettings
from aioshard.table.row_session import RowOptions
from aioshard.tasks import on_our_thread

T = TypeVar("T")


class Owner(Protocol):
    """A sync client. It pickles as a new one with the same options."""

    def _own_engine(self) -> Engine: ...
    def close(self) -> None: ...


class Table(TableBase, Generic[T]):
    """What `open_indexed` gives. Threads may share it; it pickles, and reconnects after a fork.

    Local rows are read on the calling thread.
    """

    def __init__(self, client: Owner, settings: TableSettings, *, closes_client: bool) -> None:
        self._client = client
        self._settings = settings
        self._transform = settings.reading.transform
        self._closes_client = closes_client
        self._connect()

    def _connect(self) -> None:
        self._local = NO_ROWS
        self._engine = self._client._own_engine()
        self._connection = connection = Connection(self._engine.runtime)
        connection.stopping.subscribe(
            weakref.finalize(self, _drop, self._engine, connection).detach
        )

    def _open(self, spec: Spec) -> Self:
        try:
            self._adopt(self._engine.call(partial(self._connection.open, spec, self._settings)), 5)
        except BaseException:
            self.close()
            raise
        return self

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return _unpickle, (self._client, self._settings, self._access.layout)

    def __enter__(self) -> Self:
        self._connection.check_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """End its requests and its readers."""
        self._local.close()
        if self._engine.inherited:
            self._connection.stopping.is_set = True
        elif (signal := self._connection.closing()) is not None and not on_our_thread():
            signal.block(PATIENCE)
        if self._closes_client:
            self._client.close()

    @overload
    def __getitem__(self, index: SupportsIndex) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: SupportsIndex | slice) -> T | list[T]:
        if isinstance(index, slice):
            return self.get_many(range(len(self))[index])
        return self.get(index)

    def __iter__(self) -> Iterator[T]:
        return self.reader()

    def get(self, index: SupportsIndex) -> T:
        record: T = self._local.get(index)
        if record is not NOT_HERE:
            self._delivered += 1
            transform = self._transform
            return record if transform is None else transform(record)
        record = self.get_many([index])[0]
        if self._local is NO_ROWS:
            self._local = local_rows(self._access, self._connection)
        return record

    def get_many(self, indices: Iterable[SupportsIndex]) -> list[T]:
        """The rows in the order asked, fetched concurrently."""
        records = run_here(self._access.records(indices, self._read, BLOCKING.share))
        if (transform := self._access.transform) is not None:
            records = [transform(record) for record in records]
        self._delivered += len(records)
        return records

    def key(self, index: SupportsIndex) -> str:
        """A row's first column."""
        return run_here(self._access.key(index, self._read))

    def locate(self, index: SupportsIndex) -> Position:
        layout = self._access.layout
        [row] = layout.stored_rows([index])
        offsets, number = layout.offsets_of(row)
        pages, wanted = offsets.missing([number])
        if wanted is not None:
            offsets.add(pages, wanted, self._fetch([wanted])[0])
        return layout.position(row)

    def reader(self, **options: Unpack[RowOptions]) -> Reader[T]:
        """A reader of all the rows; with `shuffle`, in a true permutation."""

        def assemble() -> Parts:
            self._live().start(owns_runtime=False)
            return Parts(self._session(options), self._engine, [])

        return Reader(assemble)

    def _live(self) -> Connection:
        self._connection.check_open()
        if self._engine.inherited:
            self._connect()
        return self._connection

    async def _read(self, wanted: Sequence[Wanted]) -> AsyncGenerator[list[bytes], None]:
        fetched = deque(self._fetch(wanted))
        while fetched:
            yield fetched.popleft()  # Or each row would be held twice.

    def _fetch(self, wanted: Sequence[Wanted]) -> list[list[bytes]]:
        connection = self._live()
        if connection.ranges.is_near(wanted):
            return connection.ranges.read_near(wanted)
        connection.start(owns_runtime=False)
        return self._engine.call(partial(connection.ranges.read, wanted))


def _drop(engine: Engine, connection: Connection) -> None:
    if not engine.inherited:
        connection.closing()


def _unpickle(client: Owner, settings: TableSettings, layout: Layout) -> Table[Any]:
    table: Table[Any] = Table(client, settings, closes_client=True)
    table._use(layout)
    return table
