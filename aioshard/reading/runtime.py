"""What a client owns, and the rules for starting and ending work on it."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, TypeVar

from aioshard.arguments import Size, byte_size, whole_number
from aioshard.fetch import Retry
from aioshard.fetch.fetcher import Stores
from aioshard.protocols import AsyncSource
from aioshard.reading.waiting import Signal
from aioshard.sources import Sources
from aioshard.tasks import Tasks, Threads, finish

T = TypeVar("T")


class Runtime:
    """Making one does no I/O. It belongs to the event loop that `find_loop` first gives."""

    def __init__(
        self,
        find_loop: Callable[[], asyncio.AbstractEventLoop] = asyncio.get_running_loop,
        /,
        *,
        storage_options: Mapping[str, Any] | None = None,
        sources: Mapping[str, AsyncSource] | None = None,
        memory: Size = "256MiB",
        concurrency: int | None = None,
        retry: Retry = Retry(),  # noqa: B008 - it is frozen
    ) -> None:
        if concurrency is not None:
            concurrency = whole_number("concurrency", concurrency, minimum=1)
        if not isinstance(retry, Retry):
            raise TypeError(f"retry must be an aioshard.Retry, not {retry!r}")
        self.threads = Threads()
        self.stores = Stores(
            Sources(storage_options, sources, self.threads),
            memory=byte_size("memory", memory),
            concurrency=concurrency,
            retry=retry,
        )
        self._tasks = Tasks()
        self.closed = False
        self._hosts: dict[asyncio.Task[None], Signal] = {}
        self._find_loop = find_loop
        self._loop: asyncio.AbstractEventLoop | None = None
        self._closing: asyncio.Task[None] | None = None

    def check_open(self) -> None:
        if self.closed:
            raise RuntimeError("the client is closed")

    def loop(self) -> asyncio.AbstractEventLoop:
        self.check_open()
        loop = self._find_loop()
        if self._loop not in (None, loop):
            raise RuntimeError("the client belongs to another event loop; make one for each loop")
        self._loop = loop
        return loop

    def adopt(self, host: asyncio.Task[None], stop: Signal) -> None:
        """Closing the client sets `stop`, and waits for a reader's host task to end."""
        self._hosts[host] = stop
        host.add_done_callback(self._hosts.pop)
        if self.closed:
            stop.set()

    async def run(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Do a caller's work in a task of ours, where a stall or closing can cancel it."""
        self.loop()
        task = self._tasks.spawn(work())
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
        if task.cancelled():
            self.check_open()
        return task.result()

    async def aclose(self) -> None:
        self.closed = True
        if self._closing is None:
            for stop in list(self._hosts.values()):
                stop.set()
            self._closing = asyncio.create_task(self._close())
        if not self._closing.done():
            await finish(self._closing)

    async def _close(self) -> None:
        await self._tasks.aclose()
        if self._hosts:
            await asyncio.wait(self._hosts)
        try:
            await self.stores.aclose()
        finally:
            await self.threads.aclose()
