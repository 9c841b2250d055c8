"""Many small ranges: neighbours share a request, also when different callers want them."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from itertools import repeat
from operator import attrgetter, itemgetter
from typing import NamedTuple

from aioshard.arguments import KIB, MIB
from aioshard.fetch.cache import SMALL_BLOCK
from aioshard.fetch.fetcher import Fetcher
from aioshard.fetch.transfer import UNLIMITED, SmallTransfer, adapted
from aioshard.runtime.tasks import Tasks
from aioshard.runtime.threads import Threads
from aioshard.runtime.timeslice import Timeslice
from aioshard.shard import Shard, changed

# Unwanted bytes that are worth fetching to save a request. Few ranges all go in one round trip
# anyway; many queue, and then a request costs as much time as the larger gap.
_SMALLEST_GAP = 4 * KIB
_LARGEST_GAP = 184 * KIB
_GAP_FOR_EACH_RANGE = 10
_LARGEST_REQUEST = 4 * MIB
_RANGES_IN_A_TRIP = 2048  # To a thread. The next trip uses their memory again.
_MOST_IN_FLIGHT = 512
_FEWEST_IN_FLIGHT = 64
_BYTES_IN_FLIGHT = 64 * MIB


class Wanted(NamedTuple):
    """Ranges of one shard, which lie within its size and are not empty."""

    shard: Shard
    starts: Sequence[int]
    stops: Sequence[int]


def _trips(wanted: Sequence[Wanted]) -> Iterator[Sequence[Wanted]]:
    low = count = 0
    for high, each in enumerate(wanted, 1):
        count += len(each.starts)
        if count >= _RANGES_IN_A_TRIP or high == len(wanted):
            yield wanted[low:high]
            low, count = high, 0


class _Answer:
    """What has come of one `Wanted`."""

    __slots__ = ("call", "left", "results", "wanted")

    def __init__(self, call: "_Call", wanted: Wanted) -> None:
        self.call = call
        self.wanted = wanted
        self.left = len(wanted.starts)
        self.results = [b""] * self.left


class _Call:
    __slots__ = ("answers", "error", "news", "over")

    def __init__(self, wanted: Sequence[Wanted]) -> None:
        self.answers = deque(_Answer(self, each) for each in wanted)
        self.error: BaseException | None = None
        self.news = asyncio.Event()
        self.over: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def end(self, error: BaseException | None = None) -> None:
        if not self.over.done():
            self.error = error
            self.over.set_result(None)
            self.news.set()


_Range = tuple[int, int, _Answer, int, int]
"""Its start and stop, who wants it, its place there, and that one's place in its call."""


class _Merged(NamedTuple):
    rank: int
    """The lowest place in a call that waits for it."""
    shard: Shard
    start: int
    stop: int
    ranges: list[_Range]


_start_of, _rank_of = itemgetter(0), itemgetter(4)


def _merge(shard: Shard, ranges: list[_Range], gap: int) -> Iterator[_Merged]:
    def merged(inside: list[_Range]) -> _Merged:
        return _Merged(min(map(_rank_of, inside)), shard, start, stop, inside)

    ranges.sort(key=_start_of)
    low, start, stop = 0, ranges[0][0], ranges[0][1]
    for index, (first, end, _, _, _) in enumerate(ranges):
        if first > stop + gap or (end > stop and end > start + _LARGEST_REQUEST):
            yield merged(ranges[low:index])
            low, start, stop = index, first, end
        elif end > stop:
            stop = end
    yield merged(ranges[low:])


class _Picking(SmallTransfer):
    """Keeps the wanted bytes of each chunk as it comes, so that the gaps take no memory."""

    __slots__ = ("_ended", "_first_open", "merged", "parts")

    def __init__(self, merged: _Merged, ended: Callable[["_Picking"], None]) -> None:
        super().__init__(merged.shard, merged.start, merged.stop, UNLIMITED)
        self.merged = merged
        self._ended = ended
        self._first_open = 0
        self.parts: list[list[bytes]] = [[] for _ in merged.ranges]

    def deliver(self, chunk: bytes | memoryview) -> None:
        low, ranges = self.position, self.merged.ranges
        self.position = high = low + len(chunk)
        for index in range(self._first_open, len(ranges)):
            first, end, _, _, _ = ranges[index]
            if first >= high:
                break
            if end > low:
                part = chunk[first - low if first > low else 0 : end - low]
                self.parts[index].append(bytes(part))
            if end <= high and index == self._first_open:
                self._first_open += 1

    def end(self, error: BaseException | None = None) -> None:
        super().end(error)
        self._ended(self)


class _Window:
    """Requests in flight. The end of one begins the next, in no task."""

    def __init__(self, fetcher: Fetcher, requests: list[_Merged]) -> None:
        self._fetcher = fetcher
        self._queue = deque(requests)
        self._flying: set[_Picking] = set()
        self._tasks = Tasks()

    def begin_next(self) -> None:
        while self._queue:
            merged = self._queue.popleft()
            ranges = merged.ranges
            if not (ranges[0][2].call.over.done() and all(r[2].call.over.done() for r in ranges)):
                self._flying.add(picking := _Picking(merged, self._ended))
                self._fetcher.begin(picking, self._tasks)
                return

    async def aclose(self) -> None:
        flying, self._flying = self._flying, set()
        self._queue.clear()
        for picking in flying:
            picking.cancel()
        await self._tasks.aclose()

    def _ended(self, picking: _Picking) -> None:
        if picking not in self._flying:
            return
        self._flying.remove(picking)
        merged, error = picking.merged, picking.error
        if error is None and picking.position >= merged.stop:
            for (_, _, answer, index, _), parts in zip(merged.ranges, picking.parts, strict=True):
                try:
                    answer.results[index] = b"".join(parts)
                except MemoryError as lack:  # No task is here to pass it on.
                    answer.call.end(lack)
                    continue
                answer.left -= 1
                if not answer.left:
                    answer.call.news.set()
        elif (other := adapted(merged.shard, error)) is not None:
            self._queue.appendleft(merged._replace(shard=other))
        else:
            for _, _, answer, _, _ in merged.ranges:
                answer.call.end(error or changed(merged.shard))
        asyncio.get_running_loop().call_soon(self.begin_next)  # Sending costs less in bursts.


class RangeReader:
    """Calls made in the same turn of the loop are fetched together, in tasks of our own."""

    def __init__(self, fetcher: Fetcher, tasks: Tasks, threads: Threads) -> None:
        self._fetcher = fetcher
        self._tasks = tasks
        self._threads = threads
        self._gathered: list[_Call] = []

    def is_near(self, wanted: Sequence[Wanted]) -> bool:
        return all(self._fetcher.stores.of(each.shard.url).abilities.local for each in wanted)

    def read_near(self, wanted: Sequence[Wanted]) -> list[list[bytes]]:
        """Blocks the calling thread."""
        results = []
        for each in wanted:
            source = self._fetcher.stores.of(each.shard.url).source
            results.append(source.read_ranges(*each))
            self._fetcher.counters.requests += 1
            self._fetcher.counters.bytes += sum(each.stops) - sum(each.starts)
        return results

    async def read(self, wanted: Sequence[Wanted]) -> list[list[bytes]]:
        return [results async for results in self.each(wanted)]

    async def each(self, wanted: Sequence[Wanted]) -> AsyncGenerator[list[bytes], None]:
        """The results in order, as they come. Closing it drops what nobody else waits for."""
        if self.is_near(wanted):
            for trip in _trips(wanted):
                for results in await self._threads.run(self.read_near, trip):
                    yield results
            return
        call = _Call(wanted)
        if not self._gathered:
            gathered = self._gathered
            task = self._tasks.spawn(self._fetch(gathered))
            task.add_done_callback(lambda _: self._fail_unanswered(gathered))
        self._gathered.append(call)
        try:
            while call.answers:
                if not call.answers[0].left:
                    yield call.answers.popleft().results
                elif call.error is not None:
                    raise call.error
                else:
                    call.news.clear()
                    await call.news.wait()
        finally:
            call.end()
            call.answers.clear()

    def _fail_unanswered(self, gathered: list[_Call]) -> None:
        if gathered is self._gathered:
            self._gathered = []
        for call in gathered:
            call.end(RuntimeError("the table, or its client, is closed"))

    async def _fetch(self, gathered: list[_Call]) -> None:
        self._gathered, timeslice = [], Timeslice()
        requests = await self._plan(gathered, timeslice)
        size = sum(each.stop - each.start for each in requests)
        enough = _BYTES_IN_FLIGHT * len(requests) // (size or 1)
        window = _Window(self._fetcher, requests)
        count = min(len(requests), _MOST_IN_FLIGHT, max(_FEWEST_IN_FLIGHT, enough))
        del requests  # They refer to the results, which the caller frees as it goes.
        try:
            for _ in range(count):
                window.begin_next()
                await timeslice.yield_if_due()
            await asyncio.wait([call.over for call in gathered])
        finally:
            await window.aclose()

    async def _plan(self, gathered: list[_Call], timeslice: Timeslice) -> list[_Merged]:
        by_shard: dict[str, tuple[Shard, list[_Range]]] = {}
        for call in gathered:
            for rank, answer in enumerate(list(call.answers)):
                shard, starts, stops = answer.wanted
                ranges = by_shard.setdefault(shard.url, (shard, []))[1]
                ranges += zip(starts, stops, repeat(answer), range(len(starts)), repeat(rank))
                await timeslice.yield_if_due()
        count = sum(len(ranges) for _, ranges in by_shard.values())
        gap = max(_SMALLEST_GAP, min(_LARGEST_GAP, count * _GAP_FOR_EACH_RANGE))
        if self._fetcher.stores.cache is not None:
            gap = min(gap, SMALL_BLOCK - 1)  # Then no block is fetched for a gap alone.
        requests: list[_Merged] = []
        for shard, ranges in by_shard.values():
            requests += _merge(shard, ranges, gap) if ranges else ()
            await timeslice.yield_if_due()
        return sorted(requests, key=attrgetter("rank"))
