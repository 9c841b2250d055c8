"""A client's event loop, on a thread of its own, and what becomes of it at exit and after fork."""

import asyncio
import atexit
import os
import threading
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

import anyio
from anyio.from_thread import BlockingPortal

from aioshard.client import ClientOptions
from aioshard.reading.runtime import Runtime
from aioshard.reading.waiting import Signal
from aioshard.tasks import claim_thread, on_our_thread

T = TypeVar("T")

# Seconds that a dropped reader, an interrupted call or the exit waits for the loop to tidy up.
PATIENCE = 5.0

_running: set["Engine"] = set()
_after_fork: weakref.WeakKeyDictionary[Any, Callable[[Any], None]] = weakref.WeakKeyDictionary()


class Engine:
    """The thread starts when it is first needed."""

    def __init__(self, options: ClientOptions) -> None:
        self.runtime = Runtime(self._start, **options)
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._ready, self._stop = Signal(), Signal()
        self._loop: asyncio.AbstractEventLoop | None = None

    @property
    def inherited(self) -> bool:
        return self._pid != os.getpid()

    def call(self, work: Callable[[], Awaitable[T]]) -> T:
        """Run on the loop. If Ctrl-C interrupts the wait, the work is cancelled first."""
        if threading.current_thread() is self._thread:
            raise RuntimeError("a sync call from the client's own event loop would never end")
        self.runtime.loop()
        done = Signal()

        async def run() -> T:
            try:
                return await work()
            finally:
                done.set()

        future = self._portal.start_task_soon(run)
        try:
            return future.result()
        except BaseException:
            if future.cancelled():
                self.runtime.check_open()
            elif future.cancel():
                done.block(PATIENCE)
            raise

    def close(self, timeout: float | None = None) -> None:
        self.runtime.closed = True
        if self.inherited:
            return
        self._stop.set()
        # The garbage collector may bring us here on a thread that the loop has to wait for.
        if self._thread is not None and not on_our_thread():
            self._thread.join(timeout)

    def _start(self) -> asyncio.AbstractEventLoop:
        if self._loop is None:
            with self._lock:
                if self._thread is None:
                    thread = threading.Thread(target=self._run, name="aioshard-loop", daemon=True)
                    _running.add(self)
                    thread.start()
                    self._thread = thread
            self._ready.block()
        if self._loop is None:
            raise RuntimeError("the client's event loop could not start")
        return self._loop

    def _run(self) -> None:
        claim_thread()
        try:
            anyio.run(self._serve)
        finally:
            _running.discard(self)
            self._ready.set()

    async def _serve(self) -> None:
        async with BlockingPortal() as self._portal:
            self._loop = asyncio.get_running_loop()
            self._ready.set()
            await self._stop.wait()
            await self.runtime.aclose()
            await self._portal.stop(cancel_remaining=True)


def run_here(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that waits only by blocking. The end of async iteration becomes sync's."""
    try:
        work.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    except StopAsyncIteration:
        raise StopIteration from None
    raise AssertionError("the coroutine needs an event loop")


def after_fork(owner: T, renew: Callable[[T], None]) -> None:
    _after_fork[owner] = renew


def _in_child() -> None:
    if _running:
        import ctypes

        # Never freed, even at exit: closing the loop's sockets would also end the parent's reads.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(list(_running)))
        _running.clear()
    for owner, renew in list(_after_fork.items()):
        renew(owner)


@atexit.register
def _at_exit() -> None:
    for engine in list(_running):
        engine.close(PATIENCE)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
