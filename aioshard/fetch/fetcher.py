"""A client's way to its stores."""

from collections import deque
from collections.abc import Awaitable, Callable
from typing import TypeVar, cast

from aioshard.arguments import MIB
from aioshard.errors import ExistsError, SpecError
from aioshard.fetch.budget import Budget
from aioshard.fetch.cache import LARGE_BLOCK, BlockCache
from aioshard.fetch.cached import fill
from aioshard.fetch.clock import Clock
from aioshard.fetch.concurrency import Gate
from aioshard.fetch.hedging import Hedging
from aioshard.fetch.prompt import PromptRequest
from aioshard.fetch.requests import Counters, Request, Retry, Store
from aioshard.fetch.scanning import Scan
from aioshard.fetch.transfer import UNLIMITED, SmallTransfer, Transfer, adapted, reads_in_one_pass
from aioshard.protocols import ExtendedSource
from aioshard.runtime.tasks import Tasks
from aioshard.shard import Directory, Shard
from aioshard.sources.registry import Sources, abilities_of

T = TypeVar("T")

# glibc maps and unmaps each large block, at a page fault for every 4 KiB, until it has seen a
# larger one freed. It learns from blocks of under 32 MiB.
_MALLOC_PRIMER = 31 * MIB
_SLOWEST_UPLOAD = 100_000  # Bytes a second. An upload is silent until it ends.


class Stores:
    """The sources of one or more clients, each with its limit on requests and its history."""

    def __init__(
        self,
        sources: Sources,
        *,
        concurrency: int | None,
        retry: Retry,
        hedge: bool,
        cache: BlockCache | None,
    ) -> None:
        bytes(_MALLOC_PRIMER)  # Freed at once, and never touched.
        self.retry = retry
        self.cache = cache
        self._sources = sources
        self.may_be_local = sources.may_be_local
        self._concurrency = concurrency
        self._hedge = hedge
        self.tasks = Tasks()
        self._clock = Clock()
        self._stores: dict[int, Store] = {}

    def of(self, url: str) -> Store:
        source = self._sources.for_url(url)
        store = self._stores.get(id(source))
        if store is None:
            abilities, retry = abilities_of(source), self.retry
            slow, most = abilities.startup_seconds, abilities.max_concurrency
            store = Store(
                cast(ExtendedSource, source),
                abilities,
                Gate(min(most, self._concurrency or most) if most else self._concurrency),
                self._clock,
                Retry(retry.attempts, retry.stall + slow, retry.give_up_after + slow),
                hedging=Hedging() if self._hedge else None,
                tasks=self.tasks,
                cache=self.cache,
                identity=self._sources.identity(url) if self.cache else "",
            )
            self._stores[id(source)] = store
        return store

    @property
    def most_requests(self) -> int:
        return max((store.gate.limit for store in self._stores.values()), default=0)

    async def aclose(self) -> None:
        await self.tasks.aclose()
        self._clock.stop()
        if self.cache is not None:
            await self.cache.aclose()
        await self._sources.aclose()


class Fetcher:
    """Requests with retries, counted for one reader."""

    def __init__(self, stores: Stores, budget: Budget, counters: Counters | None = None) -> None:
        self.stores = stores
        self.budget = budget
        self.counters = counters or Counters()

    def can_list(self, url: str) -> bool:
        return self.stores.of(url).abilities.can_list

    async def stat(self, url: str) -> Shard | Directory:
        request = self._request(url)
        return await request.run(lambda: request.store.source.stat(url))

    async def scan(
        self, directory: str, *, prefix: str, recursive: bool
    ) -> list[Shard | Directory]:
        """Every entry once, in no order."""
        scan = Scan(self.stores.of(directory), self._request, directory, prefix, recursive)
        return await scan.run()

    async def read_all(self, shard: Shard) -> bytes:
        return await self.read_range(shard, 0, None)

    async def read_range(self, shard: Shard, start: int, stop: int | None) -> bytes:
        """A range that is small enough for one request and for memory outside the budget."""
        chunks = await self.read_chunks(shard, start, stop)
        return b"".join(chunks)[: None if stop is None else stop - start]

    async def read_chunks(self, shard: Shard, start: int, stop: int | None) -> deque[bytes]:
        end = min((each for each in (stop, shard.size) if each is not None), default=None)
        if end is not None and start >= end:
            return deque()

        def make(each: Shard) -> Transfer:
            kind = SmallTransfer if end is not None and end - start < LARGE_BLOCK else Transfer
            return kind(each, start, stop if each.size is None else end, UNLIMITED)

        return (await self._complete(shard, make)).chunks

    def begin(self, transfer: Transfer, tasks: Tasks) -> None:
        if not self._begin_promptly(transfer, tasks):
            transfer.task = tasks.spawn(transfer.conclude(fill, self.stores.of, self.counters))

    def _begin_promptly(self, transfer: Transfer, tasks: Tasks) -> bool:
        shard = transfer.shard
        if self.stores.cache is not None or not shard.version or reads_in_one_pass(shard):
            return False
        try:
            store = self.stores.of(shard.url)
        except Exception:
            return False  # A task meets it again, and keeps it for its turn.
        if not store.abilities.inline_reads or transfer.stop in (None, transfer.start):
            return False
        PromptRequest(store, transfer, self.counters, tasks).begin()
        return True

    async def _complete(self, shard: Shard, make: Callable[[Shard], Transfer]) -> Transfer:
        """Run a transfer to its end, and another if the store needs it made otherwise."""
        transfer = make(shard)
        if self._begin_promptly(transfer, self.stores.tasks):
            await transfer.outcome()
        else:
            await transfer.conclude(fill, self.stores.of, self.counters)
        if (other := adapted(shard, transfer.error)) is not None:
            return await self._complete(other, make)
        if transfer.error is not None:
            raise transfer.error
        return transfer

    def check_writable(self, url: str) -> ExtendedSource:
        if not (store := self.stores.of(url)).abilities.writes:
            raise SpecError("this store cannot be written to; name another target", url=url)
        return store.source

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
        if not isinstance(found, Shard) or found.size != len(data):
            return False
        return await self.read_all(found) == data

    def _request(self, url: str) -> Request:
        request = Request(self.stores.of(url), url, self.counters)
        request.hurry()
        return request
