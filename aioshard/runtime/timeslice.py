"""Time slices, which keep tasks that seldom wait from holding the event loop.

If each such task yielded every few milliseconds, a hundred of them would still make one pass of the
loop take a good part of a second. So in each pass, all of them share a single slice, in turn.
"""

import asyncio
import time
import weakref
from collections import deque

# Seconds of work after which the rest of the event loop runs.
_SHORTEST_SLICE = 0.004
_LONGEST_SLICE = 0.008
_FEWEST_WOKEN = 16  # Tasks that are woken for one slice.


class _Scheduler:
    """Gives out one event loop's slices, to the tasks that have waited longest."""

    def __init__(self) -> None:
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._too_late: list[asyncio.Future[None]] = []  # Woken for this slice, after its end.
        self._ends: float | None = None
        self._ended_at = 0.0
        self._admitted = 0
        self._is_scheduled = False

    async def wait(self) -> float:
        """Wait for a slice, and give the time at which it ends."""
        loop = asyncio.get_running_loop()
        self._waiting.append(woken := loop.create_future())
        self._schedule(loop)
        while True:
            await woken
            now = time.monotonic()
            if self._ends is None:
                # As long as the rest of the pass took, or a busy loop would starve us.
                self._ends = now + min(_LONGEST_SLICE, max(_SHORTEST_SLICE, now - self._ended_at))
            if now <= self._ends:
                self._admitted += 1
                return self._ends
            self._too_late.append(woken := loop.create_future())

    def _schedule(self, loop: asyncio.AbstractEventLoop) -> None:
        if not self._is_scheduled:
            self._is_scheduled, self._ended_at = True, time.monotonic()
            for _ in range(min(len(self._waiting), max(_FEWEST_WOKEN, 2 * self._admitted))):
                if not (woken := self._waiting.popleft()).done():
                    woken.set_result(None)
            self._admitted = 0
            loop.call_soon(self._end_slice, loop)

    def _end_slice(self, loop: asyncio.AbstractEventLoop) -> None:
        self._ends, self._is_scheduled = None, False
        self._waiting.extendleft(reversed(self._too_late))
        self._too_late.clear()
        if self._waiting:
            self._schedule(loop)


_schedulers = weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Scheduler]()


class Timeslice:
    """A task's current slice. Await `yield_if_due` between pieces of work."""

    def __init__(self) -> None:
        self._ends = 0.0

    async def yield_if_due(self) -> None:
        if time.monotonic() > self._ends:
            loop = asyncio.get_running_loop()
            scheduler = _schedulers.get(loop) or _schedulers.setdefault(loop, _Scheduler())
            self._ends = await scheduler.wait()
