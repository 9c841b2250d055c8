"""What the async and the sync table share."""

import warnings
import weakref
from dataclasses import replace
from typing import cast

from aioshard.fetch.ranges import RangeReader
from aioshard.index.selection import Boundaries
from aioshard.index.sidecars import Finder
from aioshard.reading.options import ReadOptions, check_options
from aioshard.reading.runtime import Runtime
from aioshard.reading.supply import Stats, stats_of
from aioshard.reading.waiting import Signal, call_from_anywhere
from aioshard.shard import Shard
from aioshard.specs.manifest import Spec
from aioshard.table.access import Access
from aioshard.table.layout import Layout, unindexed
from aioshard.table.opening import open_layout
from aioshard.table.options import TableSettings
from aioshard.table.row_session import RowOptions, RowSession
from aioshard.tasks import Tasks
from aioshard.urls import redact


class Connection:
    """A table's use of one client: its requests, their counts and its readers."""

    def __init__(self, runtime: Runtime) -> None:
        runtime.check_open()
        self.runtime = runtime
        self.finder = Finder(runtime.stores)
        self.tasks = Tasks()
        self.ranges = RangeReader(self.finder, self.tasks, runtime.threads)
        self.readers: weakref.WeakSet[RowSession] = weakref.WeakSet()
        self.stopping, self.closed = Signal(), Signal()
        self._hosted = False

    def check_open(self) -> None:
        if self.stopping.is_set or self.runtime.closed:
            raise RuntimeError("the table, or its client, is closed")

    def start(self, *, owns_runtime: bool) -> None:
        """From now on, closing either the table or the client ends the table's tasks."""
        if not self._hosted:
            loop, self._hosted = self.runtime.loop(), True
            call_from_anywhere(
                loop,
                lambda: self.runtime.host(self._end, self.stopping, self.closed, owns_runtime),
            )

    def closing(self) -> Signal | None:
        self.stopping.set()
        return self.closed if self._hosted and not self.closed.is_set else None

    async def _end(self) -> None:
        signals = [reader.closing() for reader in list(self.readers)]
        await self.tasks.aclose()
        for signal in filter(None, signals):
            await signal.wait()

    async def open(self, spec: Spec, settings: TableSettings) -> Layout:
        return await self.runtime.run(lambda: open_layout(self.finder, spec, settings))


class TableBase:
    _connection: Connection
    _settings: TableSettings
    _opened: Access | None = None
    _delivered = 0

    @property
    def _access(self) -> Access:
        if self._opened is None:
            raise RuntimeError("the table is not open: use `async with` or `await` first")
        return self._opened

    def __len__(self) -> int:
        return len(self._access.layout)

    @property
    def shards(self) -> list[Shard]:
        return list(self._access.layout.shards)

    @property
    def shard_sizes(self) -> list[int]:
        """How many of the table's rows lie in each shard."""
        return list(self._access.layout.shard_sizes)

    @property
    def class_boundaries(self) -> Boundaries | None:
        """The half-open span of rows of each class in the `.chunks` files, if there are any."""
        return self._access.layout.class_boundaries

    @property
    def stats(self) -> Stats:
        return replace(stats_of(self._connection.finder.counters), records=self._delivered)

    def _use(self, layout: Layout) -> None:
        self._opened = Access(layout, self._settings.reading)

    def _adopt(self, layout: Layout, stacklevel: int) -> None:
        self._use(layout)
        if built := [shard for shard in unindexed(layout) if shard.size]:
            others = f" and {len(built) - 1} more" if len(built) > 1 else ""
            warnings.warn(
                f"{redact(built[0].url)}{others}: there is no index, so it was built in memory by "
                "reading everything; `aioshard index` writes one",
                stacklevel=stacklevel,
            )

    def _session(self, options: RowOptions) -> RowSession:
        for name in options.keys() - RowOptions.__annotations__.keys():
            raise TypeError(f"reader() got an unexpected keyword argument {name!r}")
        connection = self._connection
        connection.check_open()
        settings = check_options(
            cast(ReadOptions, {**options, "transform": self._access.transform})
        )
        connection.readers.add(session := RowSession(connection.runtime, self._access, settings))
        return session
