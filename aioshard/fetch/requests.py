"""One request to a store, across its attempts: waiting for a slot, stalls and backoff."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from aioshard.arguments import seconds, whole_number
from aioshard.errors import RangeIgnoredError, UnavailableError
from aioshard.fetch.clock import Clock
from aioshard.fetch.concurrency import Gate
from aioshard.protocols import AsyncSource

T = TypeVar("T")

_log = logging.getLogger("aioshard")
_jitter = random.SystemRandom()  # Leaves the caller's seeded generator alone.

_FIRST_BACKOFF = 0.1  # Seconds, doubling: eight attempts span about ten, a server's restart.
_LONGEST_BACKOFF = 10.0


@dataclass(frozen=True, slots=True)
class Retry:
    """When to give up on a request. Each count starts again when new bytes arrive.

    `attempts` is the number of tries, `stall` the seconds of silence that end one try, and
    `give_up_after` the seconds that all tries and the pauses between them may take.
    """

    attempts: int = 8
    stall: float = 20.0
    give_up_after: float = 120.0

    def __post_init__(self) -> None:
        whole_number("attempts", self.attempts, minimum=1)
        seconds("stall", self.stall)
        seconds("give_up_after", self.give_up_after)


@dataclass(eq=False, slots=True)
class Counters:
    """What one reader has cost the stores. It also stands for that reader in a gate's queue."""

    bytes: int = 0
    requests: int = 0
    retries: int = 0


@dataclass(frozen=True, slots=True)
class Store:
    """A source, with all that its requests share."""

    source: AsyncSource
    gate: Gate
    clock: Clock
    retry: Retry
    can_stall: bool
    """A quiet pipe is just quiet, and reading it again would lose what it had given."""


class Request:
    """Repeats an attempt until it succeeds. The attempt reports what it `heard` on the way."""

    __slots__ = (
        "_counters", "_failures", "_has_slot", "_heard_at", "_lost", "_progress_at", "_received",
        "_stalled", "_task", "_ticket", "_urgent", "_url", "store",
    )  # fmt: skip

    def __init__(self, store: Store, url: str, counters: Counters) -> None:
        self.store = store
        self._url = url
        self._counters = counters
        self._ticket: asyncio.Future[None] | None = None
        self._task = asyncio.current_task()
        self._urgent = self._has_slot = self._stalled = False
        self._failures = self._received = 0
        self._heard_at = self._progress_at = 0.0
        self._lost = 0.0  # Seconds without progress before `_progress_at`.

    def hurry(self) -> None:
        """A caller is waiting, so go to the front of the queue."""
        if not self._urgent:
            self._urgent = True
            if self._ticket is not None:
                self.store.gate.hurry(self._ticket)

    def heard(self, size: int, *, progress: bool) -> None:
        self._received += size
        self._counters.bytes += size
        # Bytes that are read again and discarded are no progress, but their time is not lost.
        self._heard_at = self._progress_at = self.store.clock.now()
        if progress:
            self._failures, self._lost = -1, 0.0

    async def stand_aside(self, until: Awaitable[None]) -> None:
        """Wait for the caller, holding no slot and running no clock."""
        self._leave()
        await until
        await self._enter()

    async def run(self, attempt: Callable[[], Awaitable[T]]) -> T:
        while True:
            await self._enter()
            self._counters.requests += 1
            self._received, throttled = 0, False
            try:
                return await attempt()
            except RangeIgnoredError:
                raise
            except UnavailableError as error:
                failure, throttled = error, error.throttled
            except asyncio.CancelledError:
                if not (self._stalled and self._task and self._task.uncancel() == 0):
                    raise
                failure = UnavailableError("the store stopped answering")
            finally:
                if self._has_slot:
                    self.store.gate.record(self._received, throttled=throttled)
                self._leave()
            await asyncio.sleep(self._backoff(failure))
            self._counters.retries += 1
            self._urgent = True

    def check(self, now: float, /) -> None:
        retry = self.store.retry
        overdue = (
            now - self._heard_at > retry.stall
            or now - self._progress_at + self._lost > retry.give_up_after
        )
        if overdue and self._task and not self._stalled:
            self._stalled = True
            self._task.cancel()

    async def _enter(self) -> None:
        gate = self.store.gate
        if (ticket := gate.enter(self._counters)) is not None:
            self._ticket = ticket
            if self._urgent:
                gate.hurry(ticket)
            try:
                await ticket
            except asyncio.CancelledError:
                if not ticket.cancelled():
                    gate.leave()
                raise
            finally:
                self._ticket = None
        self._has_slot, self._stalled = True, False
        self._heard_at = self._progress_at = self.store.clock.now()
        if self.store.can_stall:
            self.store.clock.watch(self)

    def _leave(self) -> None:
        if self._has_slot:
            self._has_slot = False
            self.store.clock.forget(self)
            self.store.gate.leave()

    def _backoff(self, failure: UnavailableError) -> float:
        """The seconds to wait before the next attempt. Raises if there is to be none."""
        retry = self.store.retry
        self._failures += 1
        self._lost += self.store.clock.now() - self._progress_at
        left = retry.give_up_after - self._lost
        if self._failures >= retry.attempts or left <= 0:
            tries = "1 attempt" if self._failures <= 1 else f"{self._failures} attempts"
            raise UnavailableError(
                f"{failure.reason}; gave up after {tries} without progress. "
                "Check the store and its address, or allow more with Retry",
                url=failure.url or self._url,
                throttled=failure.throttled,
            ) from failure
        longest = min(_LONGEST_BACKOFF, _FIRST_BACKOFF * 2 ** min(self._failures - 1, 16))
        delay = min(left, max(_jitter.uniform(longest / 2, longest), failure.retry_after or 0))
        self._lost += delay
        _log.debug("retrying in %.2f s: %s", delay, failure)
        return delay
