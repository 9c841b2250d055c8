"""A transfer by way of the cache: blocks that are there, and whole blocks fetched for the rest."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future

from aioshard.fetch.cache import BlockCache, Blocks
from aioshard.fetch.requests import Counters, Request, Store
from aioshard.fetch.transfer import UNLIMITED, Transfer, reads_in_one_pass
from aioshard.shard import Shard

_FIRST_POLL = 0.004  # Seconds between looks at a block that someone else is fetching.
_LONGEST_POLL = 0.05
_PATIENCE = 5.0  # Seconds, after which that process may be paused, and we fetch it too.


def is_cached(store: Store, shard: Shard) -> bool:
    return bool(store.cache and shard.version and shard.size) and not store.abilities.local


async def fill(transfer: Transfer, store_of: Callable[[str], Store], counters: Counters) -> None:
    """From the cache or the store."""
    store = store_of(transfer.shard.url)
    if store.cache is not None and is_cached(store, transfer.shard):
        await _through_cache(transfer, store, store.cache, counters)
    else:
        await transfer.receive(store, counters)


async def _through_cache(
    transfer: Transfer, store: Store, cache: BlockCache, counters: Counters
) -> None:
    shard, size = transfer.shard, transfer.block_size
    blocks = Blocks(store.identity, shard)
    stop = blocks.size if transfer.stop is None else transfer.stop
    poll, waited = _FIRST_POLL, 0.0
    while transfer.position < stop:
        found, claimed = await cache.look_up(blocks, transfer.position, stop, size)
        for start, data in found:
            counters.cache_hits += 1
            transfer.deliver(data[transfer.position - start : stop - start])
        if found:
            poll, waited = _FIRST_POLL, 0.0
            if reads_in_one_pass(shard) and (drained := transfer.fullness()) is not None:
                await drained
        elif claimed or waited > _PATIENCE:
            first = transfer.position - transfer.position % size
            end = first + len(claimed) * size
            if not claimed or reads_in_one_pass(shard):
                end = -(-stop // size) * size
            filling = _Filling(transfer, first, min(end, blocks.size), cache, blocks, claimed)
            await filling.fill(store, counters)
        else:
            await asyncio.sleep(poll)
            poll, waited = min(_LONGEST_POLL, 2 * poll), waited + poll


class _Filling(Transfer):
    """Fetches whole blocks. It keeps each, and passes on the bytes that were asked for."""

    __slots__ = ("_block", "_blocks", "_cache", "_claimed", "_outer", "_writes")

    def __init__(
        self,
        outer: Transfer,
        start: int,
        stop: int,
        cache: BlockCache,
        blocks: Blocks,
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
        # The blocks stay in the budget until they are written, and are written whatever happens.
        if unwritten := [asyncio.wrap_future(job) for job in self._writes if not job.done()]:
            await asyncio.wait(unwritten)

    def began(self, request: Request) -> None:
        self._outer.began(request)

    def fullness(self) -> asyncio.Future[None] | None:
        drained = self._outer.fullness()
        if drained is not None:  # Nobody should wait for a reader that has paused.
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
