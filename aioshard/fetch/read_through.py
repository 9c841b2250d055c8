"""Filling a transfer through the cache. What is missing is fetched in whole cache blocks."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future

from aioshard.fetch.cache import BlockCache, BlockNames
from aioshard.fetch.requests import Counters, Request, Store
from aioshard.fetch.transfer import UNLIMITED, Transfer, is_one_pass
from aioshard.shard import Shard

_FIRST_POLL = 0.004  # Seconds between checks of a cache block that another process claimed.
_LONGEST_POLL = 0.05
_CLAIM_TIMEOUT = 5.0  # Seconds to wait for that process, which may be paused, before fetching.


def is_cached(store: Store, shard: Shard) -> bool:
    return bool(store.cache and shard.version and shard.size) and not store.abilities.local


async def fill(transfer: Transfer, store_of: Callable[[str], Store], counters: Counters) -> None:
    """Fill a transfer from the cache if its shard can be cached, or else from the store."""
    store = store_of(transfer.shard.url)
    if store.cache is not None and is_cached(store, transfer.shard):
        await _through_cache(transfer, store, store.cache, counters)
    else:
        await transfer.receive(store, counters)


async def _through_cache(
    transfer: Transfer, store: Store, cache: BlockCache, counters: Counters
) -> None:
    shard, size = transfer.shard, transfer.block_size
    blocks = BlockNames(store.identity, shard)
    stop = blocks.size if transfer.stop is None else transfer.stop
    poll, waited = _FIRST_POLL, 0.0
    while transfer.position < stop:
        found, claimed = await cache.look_up(blocks, transfer.position, stop, size)
        for start, data in found:
            counters.cache_hits += 1
            transfer.deliver(data[transfer.position - start : stop - start])
        if found:
            poll, waited = _FIRST_POLL, 0.0
            if is_one_pass(shard) and (drained := transfer.wait_if_full()) is not None:
                await drained
        elif claimed or waited > _CLAIM_TIMEOUT:
            first = transfer.position - transfer.position % size
            end = first + len(claimed) * size
            if not claimed or is_one_pass(shard):
                end = -(-stop // size) * size
            caching = _CachingTransfer(
                transfer, first, min(end, blocks.size), cache, blocks, claimed
            )
            await caching.fill(store, counters)
        else:
            await asyncio.sleep(poll)
            poll, waited = min(_LONGEST_POLL, 2 * poll), waited + poll


class _CachingTransfer(Transfer):
    """Fetches and stores whole cache blocks, and passes the requested bytes to `outer`."""

    def __init__(
        self,
        outer: Transfer,
        start: int,
        stop: int,
        cache: BlockCache,
        blocks: BlockNames,
        claimed: list[str],
    ) -> None:
        super().__init__(outer.shard, start, stop, UNLIMITED)
        self._outer = outer
        self._cache = cache
        self._blocks = blocks
        self._claimed = claimed
        self._block: list[bytes] = []
        self._writes: list[Future[None]] = []

    async def fill(self, store: Store, counters: Counters) -> None:
        try:
            await self.receive(store, counters)
        finally:
            self._cache.release(self._claimed)
        # Waiting keeps the bytes in the budget until they are written. Cancelling stops no write.
        if unwritten := [asyncio.wrap_future(job) for job in self._writes if not job.done()]:
            await asyncio.wait(unwritten)

    def attach(self, request: Request) -> None:
        self._outer.attach(request)

    def wait_if_full(self) -> asyncio.Future[None] | None:
        drained = self._outer.wait_if_full()
        if drained is not None:  # This reader is pausing, so let others fetch its claims.
            self._cache.release(self._claimed)
            self._claimed = []
        return drained

    def deliver(self, chunk: bytes | memoryview) -> None:
        outer, low = self._outer, self.position
        wanted = chunk[max(0, outer.position - low) : max(0, (outer.stop or UNLIMITED) - low)]
        if wanted:
            outer.deliver(wanted)
        view, size = memoryview(bytes(chunk)), outer.block_size
        while view:
            start = self.position - self.position % size
            end = start + self._blocks.length(start, size)
            part, view = view[: end - self.position], view[end - self.position :]
            self._block.append(part)  # type: ignore[arg-type]
            self.position += len(part)
            if self.position == end:
                self._keep(self._blocks.name(start, size))

    def _keep(self, name: str) -> None:
        if claimed := name in self._claimed:
            self._claimed.remove(name)
        if (job := self._cache.keep(name, self._block, claimed=claimed)) is not None:
            self._writes.append(job)
        self._block = []
