"""A clock that stands still while the event loop is blocked, so a busy caller is not a stall."""

import asyncio
import time
from typing import Protocol

_TICK = 0.01  # Seconds between checks of the running requests.
_LONGEST_STEP = 3 * _TICK  # A longer gap means a blocked loop, and counts as this much.
_LOAD_SECONDS = 0.08  # Per sample. Above a round trip, to cover both its wait and its work.


class Load:
    """Measures how much of its time this thread has recently been idle."""

    def __init__(self, initial: float) -> None:
        self._since, self._cpu_since = time.monotonic(), time.thread_time()
        self._idle_ratio = initial

    def idle_ratio(self) -> float:
        """Seconds of idle time for each second of CPU time."""
        now = time.monotonic()
        if now - self._since > _LOAD_SECONDS:
            cpu = time.thread_time()
            self._idle_ratio = max(0.0, (now - self._since) / max(cpu - self._cpu_since, 1e-6) - 1)
            self._since, self._cpu_since = now, cpu
        return self._idle_ratio


class Watched(Protocol):
    due: float
    """There is nothing to check before this time."""

    def check(self, now: float, /) -> None: ...


class Clock:
    """Checks all running requests for timeouts with one timer, which stops when there are none."""

    def __init__(self) -> None:
        self._counted = 0.0
        self._ticked_at = time.monotonic()
        self._watched: dict[Watched, None] = {}
        self._timer: asyncio.TimerHandle | None = None

    def now(self) -> float:
        return self._counted + min(time.monotonic() - self._ticked_at, _LONGEST_STEP)

    def watch(self, watched: Watched) -> None:
        self._watched[watched] = None
        if self._timer is None:
            self._schedule_tick()

    def forget(self, watched: Watched) -> None:
        self._watched.pop(watched, None)

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _schedule_tick(self) -> None:
        self._counted, self._ticked_at = self.now(), time.monotonic()
        self._timer = asyncio.get_running_loop().call_later(_TICK, self._tick)

    def _tick(self) -> None:
        self._timer = None
        if self._watched:
            self._schedule_tick()
            now = self._counted
            for watched in [each for each in self._watched if each.due <= now]:
                watched.check(now)
