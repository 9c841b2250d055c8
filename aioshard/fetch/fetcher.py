"""A client's way to its stores."""

from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import aclosing
from typing import Any, TypeVar

from aioshard.arguments import MIB
from aioshard.errors import ExistsError, SpecError, UnavailableError
from aioshard.fetch.budget import Budget
from aioshard.fetch.cache import LARGE_BLOCK, BlockCache
from aioshard.fetch.cached import fill
from aioshard.fetch.clock import Clock
from aioshard.fetch.concurrency import Gate
from aioshard.fetch.hedging import Hedging
from aioshard.fetch.requests import Counters, Request, Retry, Store
from aioshard.fetch.transfer import UNLIMITED, SmallTransfer, Transfer, adapted
from aioshard.protocols import NearSource, PagedSource, WritableSource
from aioshard.shard import Directory, Shard
from aioshard.sources import Sources
from aioshard.tasks import Tasks, gather

T = TypeVar("T")
X = TypeVar("X", bound=Transfer)

# glibc maps and unmaps each large block, at a page fault for every 4 KiB, until it has seen a
# larger one freed. It learns from blocks of under 32 MiB.
_LARGE_BLOCK = 31 * MIB
_SLOWEST_UPLOAD = 100_000  # Bytes a second. An upload is silent until it ends.

Page = Iterable[Shard | Directory]
Entries = dict[tuple[type, str], Shard | Directory]


class Stores:
    """What all the readers of one client share."""

    def __init__(
        self,
        sources: Sources,
        *,
        memory: int,
        concurrency: int | None,
        retry: Retry,
        hedge: bool,
        cache: BlockCache | None,
    ) -> None:
        bytes(_LARGE_BLOCK)  # Freed at once, and never touched.
        self.budget = Budget(memory)
        self.retry = retry
        self.cache = cache
        self._sources = sources
        self._concurrency = concurrency
        self._hedge = hedge
        self._tasks = Tasks()
        self._clock = Clock()
        self._stores: dict[int, Store] = {}

    def of(self, url: str) -> Store:
        source = self._sources.for_url(url)
        store = self._stores.get(id(source))
        if store is None:
            # A source that runs a process for each request is slow to answer, and can run few.
            slow, most = getattr(source, "slow_start", 0), getattr(source, "most_requests", None)
            retry = self.retry
            store = Store(
                source,
                Gate(min(most, self._concurrency or most) if most else self._concurrency),
                self._clock,
                Retry(retry.attempts, retry.stall + slow, retry.give_up_after + slow),
                can_stall=getattr(source, "can_stall", True),
                is_near=isinstance(source, NearSource),
                hedging=Hedging() if self._hedge else None,
                tasks=self._tasks,
                cache=self.cache,
                identity=self._sources.identity(url) if self.cache else "",
            )
            self._stores[id(source)] = store
        return store

    async def aclose(self) -> None:
        await self._tasks.aclose()
        self._clock.stop()
        if self.cache is not None:
            await self.cache.aclose()
        await self._sources.aclose()


class Fetcher:
    """Requests with retries, counted for one reader."""

    def __init__(self, stores: Stores) -> None:
        self.stores = stores
        self.counters = Counters()

    def can_list(self, url: str) -> bool:
        return getattr(self.stores.of(url).source, "can_list", True)

    async def stat(self, url: str) -> Shard | Directory:
        request = self._request(url)
        return await request.run(lambda: request.store.source.stat(url))

    async def scan(
        self, directory: str, *, prefix: str, recursive: bool
    ) -> list[Shard | Directory]:
        """Every entry once, in no order."""
        source = self.stores.of(directory).source
        found: Entries = {}
        if isinstance(source, PagedSource):
            await self._scan_by_page(source, directory, prefix, recursive, found)
        else:
            await self._scan_at_once(directory, prefix, recursive, found)
        return list(found.values())

    async def read_all(self, shard: Shard) -> bytes:
        return await self.read_range(shard, 0, None)

    async def read_range(self, shard: Shard, start: int, stop: int | None) -> bytes:
        """A range that is small enough for one request and for memory outside the budget."""
        end = min((each for each in (stop, shard.size) if each is not None), default=None)
        if end is not None and start >= end:
            return b""

        def make(each: Shard) -> Transfer:
            kind = SmallTransfer if end is not None and end - start < LARGE_BLOCK else Transfer
            return kind(each, start, stop if each.size is None else end, UNLIMITED)

        transfer = await self.complete(shard, make)
        return b"".join(transfer.chunks)[: None if stop is None else stop - start]

    def run(self, transfer: Transfer) -> Coroutine[Any, Any, None]:
        return transfer.conclude(fill, self.stores.of, self.counters)

    async def complete(self, shard: Shard, make: Callable[[Shard], X]) -> X:
        """Run a transfer in this task, and another if the store needs it made otherwise."""
        transfer = make(shard)
        await self.run(transfer)
        if (other := adapted(shard, transfer.error)) is not None:
            return await self.complete(other, make)
        if transfer.error is not None:
            raise transfer.error
        return transfer

    def check_writable(self, url: str) -> WritableSource:
        source = self.stores.of(url).source
        if not isinstance(source, WritableSource):
            raise SpecError("this store cannot be written to; name another target", url=url)
        return source

    async def send(self, url: str, attempt: Callable[[], Awaitable[T]], size: int = 0) -> T:
        """A request that changes the store and is safe to repeat. It carries `size` bytes."""
        request = self._request(url)
        request.allow_silence(size / _SLOWEST_UPLOAD)
        return await request.run(attempt)

    async def put(self, url: str, data: bytes, *, overwrite: bool) -> None:
        source, attempts = self.check_writable(url), 0

        async def attempt() -> None:
            nonlocal attempts
            attempts += 1
            await source.put(url, data, overwrite=overwrite)

        try:
            await self.send(url, attempt, len(data))
        except ExistsError:
            # An attempt whose answer was lost may have been the one that took the name.
            if attempts == 1 or not await self._holds(url, data):
                raise

    async def _holds(self, url: str, data: bytes) -> bool:
        found = await self.stat(url)
        same_size = isinstance(found, Shard) and found.size == len(data)
        return same_size and isinstance(found, Shard) and await self.read_all(found) == data

    def _request(self, url: str) -> Request:
        request = Request(self.stores.of(url), url, self.counters)
        request.hurry()
        return request

    async def _scan_by_page(
        self, source: PagedSource, directory: str, prefix: str, recursive: bool, found: Entries
    ) -> None:
        tokens: set[str] = set()

        async def attempt(token: str | None) -> tuple[Page, str | None]:
            page, following = await source.list_page(
                directory, prefix=prefix, recursive=recursive, token=token
            )
            if following in tokens:
                raise UnavailableError("the listing goes round in a circle", url=directory)
            return page, following

        async def request(token: str | None) -> tuple[Page, str | None]:
            return await self._request(directory).run(lambda: attempt(token))

        async def collect(page: Page) -> tuple[Page, None]:
            _collect(page, found)
            return (), None

        page, token = await request(None)
        while token is not None:
            tokens.add(token)
            # A page's entries are made while the next page is on its way.
            (page, token), _ = await gather(request(token), collect(page))
        _collect(page, found)

    async def _scan_at_once(
        self, directory: str, prefix: str, recursive: bool, found: Entries
    ) -> None:
        request = self._request(directory)
        most = 0

        async def attempt() -> None:
            nonlocal most
            found.clear()
            pages = request.store.source.scan(directory, prefix=prefix, recursive=recursive)
            async with aclosing(pages):
                async for page in pages:
                    _collect(page, found)
                    request.heard(0, progress=len(found) > most)
                    most = max(most, len(found))

        await request.run(attempt)


def _collect(page: Page, found: Entries) -> None:
    for entry in page:
        found[type(entry), entry.url] = entry
