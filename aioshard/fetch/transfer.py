"""One byte range of one shard, received in the background and resumed where it broke."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import replace
from typing import Protocol

from isal.isal_zlib import crc32

from aioshard.errors import RangeIgnoredError, UnavailableError
from aioshard.fetch.cache import LARGE_BLOCK, SMALL_BLOCK
from aioshard.fetch.requests import Counters, Request, Store
from aioshard.shard import Shard, changed

UNLIMITED = 1 << 62


def is_one_pass(shard: Shard) -> bool:
    return shard.size is None or not shard.seekable


class _Cancellable(Protocol):
    def cancel(self) -> object: ...


class Transfer:
    """Fills `chunks` from `start` to `stop`. In one pass, it pauses when it holds `room` bytes."""

    block_size = LARGE_BLOCK
    """The size of the cache blocks that it fills."""

    def __init__(self, shard: Shard, start: int, stop: int | None, room: int) -> None:
        self.shard = shard
        self.start = self.position = start
        self.stop = stop
        self.room = room
        self.chunks: deque[bytes] = deque()
        self.done = self._urgent = False
        self.error: BaseException | None = None
        self.task: _Cancellable | None = None
        self._request: Request | None = None
        self._arrival: asyncio.Future[None] | None = None
        self._drained: asyncio.Future[None] | None = None
        self._ending: asyncio.Future[None] | None = None
        self._held = self._passed = self._checksum = 0

    async def run(self, work: Callable[..., Awaitable[None]], *arguments: object) -> None:
        """Run `work` to fill this transfer, and record its end or its error."""
        try:
            await work(self, *arguments)
        except Exception as error:
            self.end(error)
        except asyncio.CancelledError:
            self.end(RuntimeError("the read was cancelled"))
            raise
        else:
            self.end()

    def end(self, error: BaseException | None = None) -> None:
        self.done, self.error, self.task, self._request = True, error, None, None
        _wake(self._arrival)
        _wake(self._ending)

    async def receive(self, store: Store, counters: Counters) -> None:
        self.attach(request := Request(store, self.shard.url, counters))
        if is_one_pass(self.shard):
            await request.run(lambda: self._receive_whole(request))
        else:
            await request.run(lambda: self.receive_range(request), hedged=True)

    def attach(self, request: Request) -> None:
        self._request = request
        if self._urgent:
            request.prioritize()

    def wait_if_full(self) -> asyncio.Future[None] | None:
        """If its buffer is full, a future that completes when half of it has been taken."""
        if self._held < self.room:
            return None
        self._drained = asyncio.get_running_loop().create_future()
        return self._drained

    def arrival(self) -> asyncio.Future[None]:
        """Completes with the next chunk, the end or the error."""
        self._urgent = True
        if self._request is not None:
            self._request.prioritize()
        self._arrival = asyncio.get_running_loop().create_future()
        return self._arrival

    async def outcome(self) -> None:
        """Wait until it is done. Cancelling the wait cancels it."""
        self._ending = asyncio.get_running_loop().create_future()
        try:
            await self._ending
        finally:
            self.cancel()

    def take(self) -> bytes:
        chunk = self.chunks.popleft()
        self._held -= len(chunk)
        if self._drained is not None and self._held <= self.room // 2:
            _wake(self._drained)
        return chunk

    def cancel(self) -> None:
        if self.task is not None:
            self.task.cancel()

    def deliver(self, chunk: bytes | memoryview) -> None:
        self.position += len(chunk)
        self._held += len(chunk)
        self.chunks.append(chunk if type(chunk) is bytes else bytes(chunk))
        _wake(self._arrival)

    async def receive_range(
        self, request: Request, chunks: AsyncGenerator[bytes, None] | None = None
    ) -> None:
        """Make one attempt. `chunks` is the rest of a request that was already sent inline."""
        shard, stop = self.shard, self.stop
        assert stop is not None
        if self.position == stop:
            return
        whole = self.position == 0 and stop == shard.size
        at = self.position
        chunks = chunks or request.store.source.read(shard, at, None if whole else stop)
        async with aclosing(chunks):
            async for chunk in chunks:
                if at != self.position:  # A hedge won, and the source ignored the cancellation.
                    raise self._cut_short(at)
                if self.position + len(chunk) > stop:
                    if whole:
                        raise changed(shard)
                    raise RangeIgnoredError("the store sent more than the range", url=shard.url)
                if chunk:
                    request.on_data(len(chunk), progress=True)
                    self.deliver(chunk)
                    at = self.position
        if self.position < stop:
            raise self._cut_short(self.position)

    async def _receive_whole(self, request: Request) -> None:
        """Read from byte 0. After a retry, skip what was delivered, and check that it is equal."""
        shard, at, checksum = self.shard, 0, 0
        chunks = request.store.source.read(shard, 0, None)
        async with aclosing(chunks):
            async for chunk in chunks:
                if not chunk:
                    continue
                request.on_data(len(chunk), progress=at + len(chunk) > self._passed)
                if at < self._passed:
                    repeated, chunk = chunk[: self._passed - at], chunk[self._passed - at :]
                    at, checksum = at + len(repeated), crc32(repeated, checksum)
                    if at == self._passed and checksum != self._checksum:
                        raise changed(shard)
                    if not chunk:
                        continue
                at += len(chunk)
                if shard.size is not None and at > shard.size:
                    raise changed(shard)
                self._passed, self._checksum = at, crc32(chunk, self._checksum)
                if at > self.position:
                    self.deliver(chunk[self.position - at :][: (self.stop or at) - self.position])
                if self.stop is not None and at >= self.stop:
                    return
                if (drained := self.wait_if_full()) is not None:
                    await request.pause_until(drained)
        if at < (shard.size or self._passed):
            raise self._cut_short(at)

    def _cut_short(self, received: int) -> UnavailableError:
        return UnavailableError(f"the store stopped sending at byte {received}", url=self.shard.url)


class SmallTransfer(Transfer):
    block_size = SMALL_BLOCK


def as_one_pass(shard: Shard, error: BaseException | None) -> Shard | None:
    """The shard marked for reading in one pass, if that would avoid this error."""
    if isinstance(error, RangeIgnoredError) and error.decompressed and shard.size is not None:
        return replace(shard, size=None, seekable=False)
    if isinstance(error, RangeIgnoredError) and shard.seekable:
        return replace(shard, seekable=False)
    return None


def _wake(waiter: asyncio.Future[None] | None) -> None:
    if waiter is not None and not waiter.done():
        waiter.set_result(None)
