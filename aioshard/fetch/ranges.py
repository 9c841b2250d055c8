"""Many small ranges: neighbours share a request, also when different callers want them."""

import asyncio
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from aioshard.arguments import KIB, MIB
from aioshard.fetch.cache import SMALL_BLOCK
from aioshard.fetch.fetcher import Fetcher
from aioshard.fetch.transfer import UNLIMITED, SmallTransfer
from aioshard.protocols import NearSource
from aioshard.shard import Shard, changed
from aioshard.tasks import Tasks, Threads, Turns

# Unwanted bytes that are worth fetching to save a request. Few ranges all go in one round trip
# anyway; many queue, and then a request costs as much time as the larger gap.
_SMALLEST_GAP = 4 * KIB
_LARGEST_GAP = 200 * KIB
_GAP_FOR_EACH_RANGE = 10
_LARGEST_REQUEST = 4 * MIB
_MOST_WORKERS = 512
_FEWEST_WORKERS = 64
_BYTES_IN_FLIGHT = 48 * MIB


class Wanted(NamedTuple):
    """Ranges of one shard, which lie within its size and are not empty."""

    shard: Shard
    starts: Sequence[int]
    stops: Sequence[int]


class _Call:
    __slots__ = ("done", "left", "results")

    def __init__(self, wanted: Sequence[Wanted]) -> None:
        self.results = [[b""] * len(each.starts) for each in wanted]
        self.left = sum(map(len, self.results))
        self.done: asyncio.Future[None] = asyncio.get_running_loop().create_future()


_Range = tuple[int, int, _Call, list[bytes], int]
"""Its start and stop, who wants it, and where its bytes go."""


class _Merged(NamedTuple):
    shard: Shard
    start: int
    stop: int
    ranges: list[_Range]


def _merge(shard: Shard, ranges: list[_Range], gap: int) -> Iterator[_Merged]:
    ranges.sort(key=lambda each: each[0])
    low, start, stop = 0, ranges[0][0], ranges[0][1]
    for index, (first, end, _, _, _) in enumerate(ranges):
        if first > stop + gap or end > max(stop, start + _LARGEST_REQUEST):
            yield _Merged(shard, start, stop, ranges[low:index])
            low, start, stop = index, first, end
        elif end > stop:
            stop = end
    yield _Merged(shard, start, stop, ranges[low:])


class _Picking(SmallTransfer):
    """Keeps the wanted bytes of each chunk as it comes, so that the gaps take no memory."""

    __slots__ = ("_first_open", "_ranges", "parts")

    def __init__(self, merged: _Merged, shard: Shard) -> None:
        super().__init__(shard, merged.start, merged.stop, UNLIMITED)
        self._ranges = merged.ranges
        self._first_open = 0
        self.parts: list[list[bytes]] = [[] for _ in merged.ranges]

    def deliver(self, chunk: bytes | memoryview) -> None:
        low, ranges = self.position, self._ranges
        self.position = high = low + len(chunk)
        for index in range(self._first_open, len(ranges)):
            first, end, _, _, _ = ranges[index]
            if first >= high:
                break
            if end > low:
                self.parts[index].append(
                    bytes(chunk[first - low if first > low else 0 : end - low])
                )
            if end <= high and index == self._first_open:
                self._first_open += 1


class RangeReader:
    """Calls made in the same turn of the loop are fetched together, in tasks of our own."""

    def __init__(self, fetcher: Fetcher, tasks: Tasks, threads: Threads) -> None:
        self._fetcher = fetcher
        self._tasks = tasks
        self._threads = threads
        self._gathered: list[tuple[_Call, Sequence[Wanted]]] = []

    def is_near(self, wanted: Sequence[Wanted]) -> bool:
        return all(self._fetcher.stores.of(each.shard.url).is_near for each in wanted)

    def read_near(self, wanted: Sequence[Wanted]) -> list[list[bytes]]:
        """Blocks the calling thread."""
        results = []
        for each in wanted:
            source: NearSource = self._fetcher.stores.of(each.shard.url).source  # type: ignore[assignment]
            results.append(source.read_ranges(*each))
            self._fetcher.counters.requests += 1
            self._fetcher.counters.bytes += sum(each.stops) - sum(each.starts)
        return results

    async def read(self, wanted: Sequence[Wanted]) -> list[list[bytes]]:
        if self.is_near(wanted):
            return await self._threads.run(self.read_near, wanted) if wanted else []
        call = _Call(wanted)
        if call.left:
            if not self._gathered:
                gathered = self._gathered
                task = self._tasks.spawn(self._fetch(gathered))
                task.add_done_callback(lambda _: self._fail_unanswered(gathered))
            self._gathered.append((call, wanted))
            await call.done
        return call.results

    def _fail_unanswered(self, gathered: list[tuple[_Call, Sequence[Wanted]]]) -> None:
        if gathered is self._gathered:
            self._gathered = []
        for call, _ in gathered:
            if not call.done.done():
                call.done.set_exception(RuntimeError("the table, or its client, is closed"))

    async def _fetch(self, gathered: list[tuple[_Call, Sequence[Wanted]]]) -> None:
        self._gathered, turns = [], Turns()
        by_shard: dict[str, tuple[Shard, list[_Range]]] = {}
        for call, wanted in gathered:
            for (shard, starts, stops), results in zip(wanted, call.results, strict=True):
                ranges = by_shard.setdefault(shard.url, (shard, []))[1]
                ranges += [(starts[i], stops[i], call, results, i) for i in range(len(starts))]
                await turns.share()
        count = sum(len(ranges) for _, ranges in by_shard.values())
        gap = max(_SMALLEST_GAP, min(_LARGEST_GAP, count * _GAP_FOR_EACH_RANGE))
        if self._fetcher.stores.cache is not None:
            gap = min(gap, SMALL_BLOCK - 1)  # Then no block is fetched for a gap alone.
        requests: list[_Merged] = []
        for shard, ranges in by_shard.values():
            requests += _merge(shard, ranges, gap) if ranges else ()
            await turns.share()
        enough = (
            _BYTES_IN_FLIGHT * len(requests) // sum(each.stop - each.start for each in requests)
        )
        queue, workers = iter(requests), Tasks()
        try:
            for _ in range(min(len(requests), _MOST_WORKERS, max(_FEWEST_WORKERS, enough))):
                workers.spawn(self._work(queue))
                await turns.share()
            # Once nobody waits, whether answered or cancelled, what is in flight is dropped.
            await asyncio.wait([call.done for call, _ in gathered])
        finally:
            await workers.aclose()

    async def _work(self, queue: Iterator[_Merged]) -> None:
        for merged in queue:
            ranges = merged.ranges
            if ranges[0][2].done.done() and all(each[2].done.done() for each in ranges):
                continue
            try:
                picked = await self._fetcher.complete(merged.shard, partial(_Picking, merged))
                if sum(map(len, picked.parts[-1])) < ranges[-1][1] - ranges[-1][0]:
                    raise changed(merged.shard)
            except Exception as error:
                for _, _, call, _, _ in ranges:
                    if not call.done.done():
                        call.done.set_exception(error)
                continue
            for (_, _, call, results, index), parts in zip(ranges, picked.parts, strict=True):
                results[index] = b"".join(parts)
                call.left -= 1
                if not call.left and not call.done.done():
                    call.done.set_result(None)
