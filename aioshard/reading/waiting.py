"""How the consuming side waits for the pump: on the event loop, or by blocking its thread."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from aioshard.tasks import Turns


class Signal:
    """Happens once, on any thread. It has no lock that Ctrl-C could leave held."""

    __slots__ = ("_callbacks", "is_set")

    def __init__(self) -> None:
        self.is_set = False
        self._callbacks: deque[Callable[[], object]] = deque()

    def set(self) -> None:
        self.is_set = True
        while self._callbacks:
            try:
                callback = self._callbacks.popleft()
            except IndexError:  # Another thread took the last.
                return
            callback()

    def subscribe(self, callback: Callable[[], object]) -> None:
        self._callbacks.append(callback)
        if self.is_set:
            self.set()

    def block(self, timeout: float | None = None) -> None:
        lock = threading.Lock()
        lock.acquire()
        self.subscribe(lock.release)
        lock.acquire(timeout=-1 if timeout is None else min(timeout, threading.TIMEOUT_MAX))

    async def wait(self, timeout: float | None = None) -> None:
        loop, thread = asyncio.get_running_loop(), threading.get_ident()
        future = loop.create_future()

        def wake() -> None:
            if threading.get_ident() != thread:
                call_from_anywhere(loop, wake)
            elif not future.done():
                future.set_result(None)

        self.subscribe(wake)
        timer = None if timeout is None else loop.call_later(timeout, wake)
        try:
            await future
        finally:
            if timer is not None:
                timer.cancel()


def call_from_anywhere(loop: asyncio.AbstractEventLoop, function: Callable[[], object]) -> None:
    with suppress(RuntimeError):  # A closed loop has nothing left to tell.
        loop.call_soon_threadsafe(function)


class Driver(Protocol):
    on_loop: bool

    async def wait(self, signal: Signal, timeout: float | None = None) -> None: ...
    async def share(self) -> None: ...


class LoopDriver(Turns):
    on_loop = True

    async def wait(self, signal: Signal, timeout: float | None = None) -> None:
        await signal.wait(timeout)


class BlockingDriver:
    """Never suspends, so a coroutine that waits only through it needs no event loop."""

    on_loop = False

    async def wait(self, signal: Signal, timeout: float | None = None) -> None:
        signal.block(timeout)

    async def share(self) -> None:
        pass
