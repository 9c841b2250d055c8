"""Sharing the event loop."""

import asyncio
import time
import weakref
from collections import deque

# Seconds of pure work after which we let the rest of the event loop run.
_TURN = 0.004
_LONGEST_TURN = 0.008
_FEWEST_CALLED = 16  # Tasks that are woken for one turn.


class _Rota:
    """One turn in each pass of an event loop, which the tasks that want one share in order."""

    def __init__(self) -> None:
        self._line: deque[asyncio.Future[None]] = deque()
        self._too_late: list[asyncio.Future[None]] = []  # Called in this turn, after its end.
        self._ends: float | None = None
        self._ended_at = 0.0
        self._admitted = 0
        self._is_called = False

    async def wait(self) -> float:
        """Gives the time at which the turn ends."""
        loop = asyncio.get_running_loop()
        self._line.append(ticket := loop.create_future())
        self._call_next(loop)
        while True:
            await ticket
            now = time.monotonic()
            if self._ends is None:
                # As long as the rest of the pass took, or a busy loop would starve us.
                self._ends = now + min(_LONGEST_TURN, max(_TURN, now - self._ended_at))
            if now <= self._ends:
                self._admitted += 1
                return self._ends
            self._too_late.append(ticket := loop.create_future())

    def _call_next(self, loop: asyncio.AbstractEventLoop) -> None:
        if not self._is_called:
            self._is_called, self._ended_at = True, time.monotonic()
            for _ in range(min(len(self._line), max(_FEWEST_CALLED, 2 * self._admitted))):
                if not (ticket := self._line.popleft()).done():
                    ticket.set_result(None)
            self._admitted = 0
            loop.call_soon(self._end_turn, loop)

    def _end_turn(self, loop: asyncio.AbstractEventLoop) -> None:
        self._ends, self._is_called = None, False
        self._line.extendleft(reversed(self._too_late))
        self._too_late.clear()
        if self._line:
            self._call_next(loop)


_rotas: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Rota] = weakref.WeakKeyDictionary()


class Timeslice:
    """Keeps tasks that seldom have to wait from holding the event loop, however many they are."""

    def __init__(self) -> None:
        self._ends = 0.0

    async def yield_if_due(self) -> None:
        if time.monotonic() > self._ends:
            loop = asyncio.get_running_loop()
            self._ends = await (_rotas.get(loop) or _rotas.setdefault(loop, _Rota())).wait()
