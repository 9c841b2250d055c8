"""How many requests one store gets at once, and whose goes next."""

import asyncio
import math
import sys
import time
from collections import OrderedDict, deque

from aioshard.arguments import KIB
from aioshard.fetch.clock import Load

_FIRST_LIMIT = 128  # Requests, until the store has been timed.
_HIGHEST_LIMIT = 1024  # Requests. At 150 ms each, this keeps one core busy.
_LOWEST_FIT = 64  # Requests. Enough for large shards, however near the store is.
_SHORTEST_ROUND = 16  # Requests. Fewer say too little about throughput or throttling.
_REQUEST_WORTH = 32 * KIB  # Bytes of throughput that a finished request counts as by itself.
_REAL_GAIN = 1.1  # A smaller rise in throughput is noise.
_REST = 16  # Rounds between tries at a higher limit, once one has failed to pay.
_SETTLING = 6  # Rounds after a fit, in which the loop is idle because connections are opening.
_SPARE = 0.3  # With less idle time for each second of work, more requests only add handshakes.


def _descriptor_limit() -> int:
    """Half of the files that the process may open, less a few; the rest are the caller's."""
    if sys.platform == "win32":
        return _HIGHEST_LIMIT
    import resource

    allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _HIGHEST_LIMIT if allowed == resource.RLIM_INFINITY else max(2, allowed // 2 - 16)


class Tuner:
    """Sets the limit after each round, which is about one request for each allowed slot."""

    def __init__(self, concurrency: int | None) -> None:
        self._ceiling = concurrency or min(_HIGHEST_LIMIT, _descriptor_limit())
        self.limit = concurrency or min(_FIRST_LIMIT, self._ceiling)
        self._is_free = concurrency is None
        self._was_throttled = False
        self._rate_to_beat = 0.0
        self._resting = 0
        self._load = Load(math.inf)
        self._begin_round()

    def fit(self, enough: int) -> None:
        """Finding out by rounds what a distant store needs would take long."""
        if self._is_free and not self._was_throttled:
            self.limit = min(self._ceiling, max(_LOWEST_FIT, enough))
            self._resting = _SETTLING

    def _begin_round(self) -> None:
        self._began = time.monotonic()
        self._finished = self._bytes = self._throttled = self._peak = 0

    def record(self, size: int, running: int, *, throttled: bool) -> None:
        self._finished += 1
        self._bytes += size + _REQUEST_WORTH
        self._throttled += throttled
        self._peak = max(self._peak, running)
        if self._finished >= max(self._peak, _SHORTEST_ROUND):
            self._end_round()
            self._begin_round()

    def _end_round(self) -> None:
        if self._throttled:
            # Cutting by the refused share, rounded up, keeps rare refusals from ending at one.
            accepted = max(0.25, 1 - self._throttled / self._finished)
            self.limit = math.ceil(min(self.limit, self._peak) * accepted)
            self._was_throttled, self._rate_to_beat, self._resting = True, 0.0, 0
        elif self._resting:
            self._resting -= 1
            self._load.spare()  # The next sample begins here.
        elif self._load.spare() > _SPARE and self._peak >= self.limit:
            self._grow_if_it_paid(self._bytes / max(time.monotonic() - self._began, 1e-6))

    def _grow_if_it_paid(self, rate: float) -> None:
        if rate < self._rate_to_beat:
            self._rate_to_beat, self._resting = 0.0, _REST
            return
        # Only what would keep the loop busy, since each connection costs a handshake.
        step = max(1, int(self.limit * min(self._load.spare(), 0.25 if self._was_throttled else 1)))
        self.limit = min(self._ceiling, self.limit + step)
        self._rate_to_beat = rate * _REAL_GAIN


class Gate:
    """Slots for one store. Urgent requests go first; otherwise the readers take turns."""

    def __init__(self, concurrency: int | None) -> None:
        self._tuner = Tuner(concurrency)
        self._running = 0
        self.is_fitted = False
        self._urgent: deque[asyncio.Future[None]] = deque()
        self._queues: OrderedDict[object, deque[asyncio.Future[None]]] = OrderedDict()

    @property
    def limit(self) -> int:
        return self._tuner.limit

    def enter(self, owner: object) -> asyncio.Future[None] | None:
        """Take a slot, or give a ticket that completes once a slot has been taken for it."""
        if self._running < self._tuner.limit:
            self._running += 1
            return None
        ticket = asyncio.get_running_loop().create_future()
        self._queues.setdefault(owner, deque()).append(ticket)
        return ticket

    async def redeem(self, ticket: asyncio.Future[None]) -> None:
        try:
            await ticket
        except asyncio.CancelledError:
            if not ticket.cancelled():
                self.leave()
            raise

    async def wait_for_slot(self, owner: object) -> None:
        if (ticket := self.enter(owner)) is not None:
            self.hurry(ticket)
            await self.redeem(ticket)

    def hurry(self, ticket: asyncio.Future[None]) -> None:
        self._urgent.append(ticket)

    def record(self, size: int, *, throttled: bool) -> None:
        self._tuner.record(size, self._running, throttled=throttled)

    def fit(self, enough: int | None) -> None:
        if enough is not None:
            self.is_fitted = True
            self._tuner.fit(enough)

    def leave(self) -> None:
        self._running -= 1
        while self._running < self._tuner.limit and (self._urgent or self._queues):
            ticket = self._urgent.popleft() if self._urgent else self._next_in_turn()
            if not ticket.done():
                self._running += 1
                ticket.set_result(None)

    def _next_in_turn(self) -> asyncio.Future[None]:
        owner, queue = self._queues.popitem(last=False)
        ticket = queue.popleft()
        if queue:
            self._queues[owner] = queue
        return ticket
