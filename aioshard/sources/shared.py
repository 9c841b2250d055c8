"""Lazily computed values that concurrent requests share: tokens, addresses, clients."""

import asyncio
import inspect
import math
import time
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from aioshard.errors import SpecError
from aioshard.runtime.tasks import Tasks
from aioshard.runtime.threads import Threads
from aioshard.sources.stores import token as checked_token

T = TypeVar("T")


class Shared(Generic[T]):
    """A value computed once, and again after a failure, `discard` or `lifetime` seconds.

    It is computed in a task of its own, so one cancelled request does not fail the others.
    """

    def __init__(
        self, make: Callable[[], Coroutine[Any, Any, T]], tasks: Tasks, lifetime: float = math.inf
    ) -> None:
        self._make = make
        self._tasks = tasks
        self._lifetime = lifetime
        self._making: asyncio.Task[T] | None = None
        self._expires = -math.inf
        self.latest: T | None = None

    def cached(self) -> T | None:
        return self.latest if time.monotonic() < self._expires else None

    async def get(self) -> T:
        if time.monotonic() < self._expires:
            return self.latest  # type: ignore[return-value]
        if self._making is None or self._making.done():
            self._making = self._tasks.spawn(self._keep())
        making = self._making
        await asyncio.wait([making])
        return making.result()

    async def _keep(self) -> T:
        self.latest = value = await self._make()
        self._expires = time.monotonic() + self._lifetime
        return value

    def discard(self, stale: T) -> bool:
        """Make the next `get` compute a new value. False if `stale` was already discarded."""
        if stale is not self.latest or self._expires == -math.inf:
            return False
        self._expires = -math.inf
        return True


class IssuedToken:
    """One result of a token function. It compares by identity, since the text may repeat."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text


class Token(Shared[IssuedToken]):
    """A token, or a sync or async function that gives one.

    When the store refuses a `renewable` token, `discard` it and `get` again: the function is
    called once, however many requests were refused.
    """

    def __init__(self, given: str | Callable[[], Any], tasks: Tasks, threads: Threads) -> None:
        super().__init__(self._issue, tasks)
        self._given = given
        self._threads = threads
        self.renewable = callable(given)

    async def _issue(self) -> IssuedToken:
        if isinstance(self._given, str):
            return IssuedToken(self._given)
        if inspect.iscoroutinefunction(self._given):
            answer = self._given()
        else:
            answer = await self._threads.run(self._given)
        if inspect.isawaitable(answer):
            answer = await answer
        try:
            return IssuedToken(checked_token(answer if isinstance(answer, str) else None))
        except TypeError as wanted:
            raise SpecError(f"the token's function must return {wanted}") from None
