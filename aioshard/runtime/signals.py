"""Signals between threads, and the two ways to wait for one: on the event loop, or by blocking."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Protocol

from aioshard.runtime.timeslice import Timeslice

Callback = Callable[[], object]


def _always() -> bool:
    return True


class Signal:
    """A one-time event that any thread may set, and that threads and tasks may wait for.

    It takes no lock, since Ctrl-C could leave one held. A callback is removed only after it has
    run, so setting it again completes a `set` that was interrupted. Callbacks must therefore be
    safe to call twice.
    """

    __slots__ = ("_callbacks", "is_set")

    def __init__(self) -> None:
        self.is_set = False
        self._callbacks: dict[Callback, Callable[[], bool]] = {}

    def set(self) -> None:
        self.is_set = True
        if self._callbacks:
            for callback in self._callbacks.copy():
                callback()
                self._callbacks.pop(callback, None)

    def subscribe(self, callback: Callback, is_urgent: Callable[[], bool] = _always) -> None:
        """`is_urgent` says whether a user's call is blocked until the signal is set."""
        self._callbacks[callback] = is_urgent
        if self.is_set:
            self.set()

    def unsubscribe(self, callback: Callback) -> None:
        self._callbacks.pop(callback, None)

    def has_urgent_waiter(self) -> bool:
        return any(is_urgent() for is_urgent in self._callbacks.copy().values())

    def block(self, timeout: float | None = None) -> None:
        block_until_any([self], timeout)

    async def wait(
        self, timeout: float | None = None, is_urgent: Callable[[], bool] = _always
    ) -> None:
        loop, thread = asyncio.get_running_loop(), threading.get_ident()
        future = loop.create_future()

        def resolve() -> None:
            if not future.done():
                future.set_result(None)

        def wake() -> None:
            if threading.get_ident() == thread:
                resolve()
            else:
                call_from_anywhere(loop, resolve)

        timer = None if timeout is None else loop.call_later(timeout, resolve)
        try:
            self.subscribe(wake, is_urgent)
            await future
        finally:
            self.unsubscribe(wake)
            if timer is not None:
                timer.cancel()


def block_until_any(signals: list[Signal], timeout: float | None = None) -> None:
    """Block this thread. With several signals, the wait is urgent for none of them."""
    queue: SimpleQueue[None] = SimpleQueue()
    wake = partial(queue.put, None)
    try:
        for signal in signals:
            signal.subscribe(wake, lambda: len(signals) == 1)
        with suppress(Empty):
            queue.get(timeout=timeout and min(max(0.0, timeout), threading.TIMEOUT_MAX))
    finally:
        for signal in signals:
            signal.unsubscribe(wake)


def call_from_anywhere(loop: asyncio.AbstractEventLoop, function: Callback) -> None:
    with suppress(RuntimeError):  # A closed loop has no task left to wake.
        loop.call_soon_threadsafe(function)


class Waiter(Protocol):
    on_loop: bool

    async def wait(self, signal: Signal, timeout: float | None = None) -> None: ...
    async def yield_if_due(self) -> None: ...


class LoopWaiter(Timeslice):
    on_loop = True

    def __init__(self, is_urgent: Callable[[], bool] = _always) -> None:
        super().__init__()
        self._is_urgent = is_urgent

    async def wait(self, signal: Signal, timeout: float | None = None) -> None:
        await signal.wait(timeout, self._is_urgent)


class BlockingWaiter:
    """Never suspends, so a coroutine that waits only through it needs no event loop."""

    on_loop = False

    async def wait(self, signal: Signal, timeout: float | None = None) -> None:
        signal.block(timeout)

    async def yield_if_due(self) -> None:
        pass
