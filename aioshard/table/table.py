"""The async table."""

import asyncio
import weakref
from collections.abc import AsyncGenerator, Generator, Iterable, Sequence
from typing import Any, Generic, Self, SupportsIndex, TypeVar, Unpack

from aioshard.fetch.ranges import Wanted
from aioshard.reading.reader import Reader
from aioshard.resolve import check_spec
from aioshard.resources import Resources
from aioshard.runtime.timeslice import Timeslice
from aioshard.shard import Position
from aioshard.specs.manifest import Spec
from aioshard.table.core import Connection, TableBase
from aioshard.table.options import TableOptions, check_table_options
from aioshard.table.row_session import RowOptions

T = TypeVar("T")


class Table(TableBase, Generic[T]):
    """What `open_indexed` gives. Enter it with `async with`, or await it and call `aclose`.

    Any number of tasks may use it at once, and their neighbouring rows share requests.
    """

    def __init__(self, resources: Resources, spec: Spec, options: TableOptions) -> None:
        self._spec = check_spec(spec)
        self._settings = check_table_options(options)
        self._connection = connection = Connection(resources)
        self._opening = asyncio.Lock()
        self._timeslice = Timeslice()
        connection.scope.stopping.subscribe(weakref.finalize(self, connection.scope.close).detach)

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        self._check()
        async with self._opening:
            if self._opened is None:
                try:
                    self._adopt(await self._connection.open(self._spec, self._settings), 3)
                except BaseException:
                    await self.aclose()
                    raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """End its requests and its readers."""
        await self._connection.scope.aclose()

    async def get(self, index: SupportsIndex) -> T:
        return (await self.get_many([index]))[0]

    async def get_many(self, indices: Iterable[SupportsIndex]) -> list[T]:
        """The rows in the order asked, fetched concurrently."""
        self._check()
        records = await self._access.records(indices, self._read, self._timeslice.yield_if_due)
        if (transform := self._access.transform) is not None:
            threads = self._connection.resources.threads.functions
            records = await threads.run(lambda: [transform(record) for record in records])
        self._delivered += len(records)
        return records

    async def key(self, index: SupportsIndex) -> str:
        """A row's first column."""
        return await self._access.key(index, self._read)

    def locate(self, index: SupportsIndex) -> Position:
        """With a remote `.lineidx.8b`, the offset is `None` until a row near it has been read."""
        layout, ranges = self._access.layout, self._connection.ranges
        [row] = layout.stored_rows([index])
        offsets, number = layout.offsets_of(row)
        pages, wanted = offsets.missing([number])
        if wanted is not None and ranges.is_near([wanted]):
            offsets.add(pages, wanted, ranges.read_near([wanted])[0])
        return layout.position(row)

    def reader(self, **options: Unpack[RowOptions]) -> Reader[T]:
        """A reader of all the rows; with `shuffle`, in a true permutation."""
        reader: Reader[T] = Reader(self._session(options))
        reader._owner = self
        return reader

    def _check(self) -> None:
        self._connection.check_open()
        self._connection.scope.check_loop()

    def _read(self, wanted: Sequence[Wanted]) -> AsyncGenerator[list[bytes], None]:
        self._check()
        return self._connection.ranges.each(wanted)
