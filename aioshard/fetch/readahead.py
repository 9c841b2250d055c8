"""Ordered read-ahead, across shards and within a large one.

A reader's work is a sequence of groups. The streams of one group are consumed side by side, so
they are fetched side by side; groups are fetched in order, as far as the window reaches. The
window starts small, and grows with what is consumed for as long as the consumer has to wait.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from itertools import chain
from typing import Generic, Self, TypeVar

from aioshard.arguments import KIB, MIB
from aioshard.errors import UnavailableError
from aioshard.fetch.clock import Load
from aioshard.fetch.fetcher import Fetcher
from aioshard.fetch.stream import SMALLEST_STRIDE, Span, Stream
from aioshard.fetch.transfer import Transfer
from aioshard.runtime.tasks import Tasks

G = TypeVar("G")

_FIRST_WINDOW = 4 * MIB  # All that a caller who wants a few records pays for.
_MODEST_WINDOW = 96 * MIB  # Fills a link of 10 Gbit/s at 30 ms. Beyond it, growth must be needed.
_MODEST_NEAR_WINDOW = 20 * MIB  # For local files, which are best cut while still in the cache.
_MODEST_STREAMS = 288  # The same for small shards, where requests count and not bytes.
_REFILL_SHARE = 12  # The window is topped up when this fraction of it is free.
_LONGEST_BURST = 0.003  # Seconds of beginning requests in one pass of the loop.
_TASTE = 3 * MIB  # Consumed before the window grows. Smaller steps would each cost a round trip.
_FASTEST_GROWTH = 1.0  # Bytes of window gained for each byte consumed.
_SPARE = 0.25  # Idle time for each second of work, below which more would only cost page faults.
_PARTS_IN_WINDOW = 32  # Connections that a large shard gets; one gives about 90 MB/s.
_NEAR_PARTS_IN_WINDOW = 5
_SMALLEST_PART = 256 * KIB
_LARGEST_PART = 8 * MIB  # Beyond this, the wait for the first byte no longer matters.
_LARGEST_STRIDE = 4 * MIB  # Bytes that hide a hop to another thread.
_STREAM_COST = 8 * KIB  # A task and its objects; it also keeps empty shards from being free.


class ReadAhead(Generic[G]):
    """Fetches the spans of each group before the group is asked for.

    It has a share of the budget while it is entered with `with`. `groups` gives `None` when it has
    no group for now. `wait_to_retry` returns when an outage should be tried again, or raises it.
    """

    def __init__(
        self,
        fetcher: Fetcher,
        tasks: Tasks,
        groups: Iterator[tuple[G, Sequence[Span]] | None],
        wait_to_retry: Callable[[UnavailableError], Awaitable[None]] | None = None,
        modest_window: int = _MODEST_WINDOW,
    ) -> None:
        self.fetcher = fetcher
        self.held = self.consumed = 0
        self._tasks = tasks
        self._budget = fetcher.budget
        self._groups = groups
        self._wait_to_retry = wait_to_retry
        self._current: list[Stream] = []
        self._coming: deque[tuple[G, list[Stream]]] = deque()
        self._postponed: deque[tuple[G, Sequence[Span]]] = deque()
        self._unplanned: deque[list[Stream]] = deque()
        self._window = _FIRST_WINDOW
        self.modest_window = modest_window
        self._grow_until = self._streams_begun = 0
        self._growth = 0.0
        self._all_local = True
        self._later: asyncio.Handle | None = None
        self._load: Load | None = None

    def __enter__(self) -> Self:
        self._budget.join(self)
        return self

    @property
    def stride(self) -> int:
        """The bytes that a later stage may hold outside the budget: small at first, too."""
        wanted = min(self._budget.share // 16, self.consumed // 2, _LARGEST_STRIDE)
        return max(SMALLEST_STRIDE, wanted)

    def next_group(self) -> tuple[G, list[Stream]] | None:
        """Finish with the current group, and move to the next."""
        self._close(self._current)
        self._current = []
        if not self._coming and not self._open_group():
            return None
        group, self._current = self._coming.popleft()
        self._budget.charge(self, -_STREAM_COST)
        self._streams_begun += len(self._current)
        self.refill()
        return group, self._current

    def untouched(self) -> Iterator[Stream]:
        """The streams that are still to be begun, in order."""
        coming = chain.from_iterable(streams for _, streams in self._coming)
        return (stream for stream in chain(self._current, coming) if not stream.position)

    def __exit__(self, *exception: object) -> None:
        if self._later is not None:
            self._later.cancel()
        for streams in self._open_streams():
            self._close(streams)
        self._current = []
        self._coming.clear()
        self._unplanned.clear()
        self._budget.charge(self, -self.held)
        self._budget.leave(self)

    def part_size(self, streams: int) -> int:
        share = self._budget.share
        parts = _NEAR_PARTS_IN_WINDOW if self._is_near() else _PARTS_IN_WINDOW
        size = max(_SMALLEST_PART, min(self._window, share) // parts)
        return max(SMALLEST_STRIDE, min(size, share // (4 * streams), _LARGEST_PART))

    def refill(self) -> None:
        """Requests that are started in a burst cost less than those started one at a time."""
        if self._later is None and self._window - self.held > self._window // _REFILL_SHARE:
            self.fill()

    def fill(self) -> None:
        sized_for = part_size = -1
        ends = time.monotonic() + _LONGEST_BURST
        while self.held < self._window:
            if time.monotonic() > ends:
                self._later = self._later or asyncio.get_running_loop().call_soon(self._fill_later)
                return
            if not self._unplanned and not (
                self._budget.has_room(self, _STREAM_COST) and self._open_group()
            ):
                return
            streams = self._unplanned[0]
            wanting = [stream for stream in streams if stream.planned < stream.until]
            if len(streams) != sized_for:
                sized_for, part_size = len(streams), self.part_size(len(streams) or 1)
            if len(wanting) > 1:
                wanting.sort(key=lambda stream: stream.planned - stream.position)
            for stream in wanting:
                size = stream.next_size(part_size)
                if self.held >= self._window or not self._budget.has_room(self, size):
                    return
                stream.plan(size)
            if not wanting or (len(streams) == 1 and stream.planned >= stream.until):
                self._unplanned.popleft()

    def _fill_later(self) -> None:
        self._later = None
        self.fill()

    def replan(self) -> None:
        self._unplanned = deque(self._open_streams())
        self.fill()

    async def retry(self, error: UnavailableError) -> None:
        """Fetch again all that an outage has failed, or raise its error."""
        if self._wait_to_retry is None:
            raise error
        await self._wait_to_retry(error)
        for stream in chain.from_iterable(self._open_streams()):
            stream.drop_failed_parts()
        self.replan()

    def give_back(self, size: int, /) -> None:
        goal = self.held - size
        for streams in reversed(self._open_streams()):
            for stream in streams:
                # The first part of a current stream is being read; a pipe cannot be read again.
                kept = streams is self._current or stream.shard.size is None
                while self.held > goal and len(stream.parts) > kept:
                    part = stream.parts.pop()
                    stream.planned = part.start
                    self.release(part)
            if self.held <= goal:
                break
            if (
                self._coming
                and streams is self._coming[-1][1]
                and not any(s.parts for s in streams)
            ):
                spans = [(stream.shard, stream.position, stream.until) for stream in streams]
                self._postponed.appendleft((self._coming.pop()[0], spans))
                self._budget.charge(self, -_STREAM_COST * (len(streams) + 1))
        self._unplanned = deque(self._open_streams())

    def begin(self, part: Transfer) -> Transfer:
        self._budget.charge(self, part.room)
        self.fetcher.begin(part, self._tasks)
        return part

    def release(self, part: Transfer) -> None:
        part.cancel()
        self._budget.charge(self, -part.room)

    def starve(self) -> None:
        self.fill()
        self._grow_until = self.consumed + self._window
        if self._load is not None:
            self._growth = min(_FASTEST_GROWTH, max(0.0, self._load.spare() - _SPARE))
        elif self.consumed > 2 * _FIRST_WINDOW:
            self._load = Load(0.0)  # The idle start says nothing about the window.

    def consume(self, size: int) -> None:
        self.consumed += size
        if _TASTE < self.consumed <= self._grow_until and self._window < self._budget.share:
            most = _MODEST_NEAR_WINDOW if self._is_near() else self.modest_window
            streams = max(_MODEST_STREAMS, self.fetcher.stores.most_requests * 9 // 8)
            modest = min(most, streams * self.consumed // self._streams_begun)
            self._window = max(modest, self._window + int(self._growth * size))

    def _is_near(self) -> bool:
        counters = self.fetcher.counters
        return self._all_local or (counters.cache_hits > 0 and counters.bytes < self.consumed // 8)

    def _open_streams(self) -> list[list[Stream]]:
        return [self._current, *(streams for _, streams in self._coming)]

    def _open_group(self) -> bool:
        following = self._postponed.popleft() if self._postponed else next(self._groups, None)
        if following is None:
            return False
        group, spans = following
        streams = [Stream(self, *span) for span in spans]
        self._all_local = self._all_local and not any("://" in each.shard.url for each in streams)
        self._budget.charge(self, _STREAM_COST * (len(streams) + 1))
        self._coming.append((group, streams))
        self._unplanned.append(streams)
        return True

    def _close(self, streams: list[Stream]) -> None:
        for stream in streams:
            stream.finish()
        self._budget.charge(self, -_STREAM_COST * len(streams))
