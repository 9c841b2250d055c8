"""Decompresses a stream's chunks on a worker thread."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Protocol

from aioshard.errors import CorruptError
from aioshard.formats.inflate import Inflater
from aioshard.runtime.threads import Threads


class Chunks(Protocol):
    def read_ready(self) -> bytes:
        """The next chunk if it has arrived, or else `b""`."""

    async def read(self) -> bytes:
        """The next chunk, or `b""` at the end."""


class Inflated:
    """Chunks of about `stride()` bytes. Without a stream, the inflater has all its input."""

    def __init__(
        self, stream: Chunks | None, inflater: Inflater, threads: Threads, stride: Callable[[], int]
    ) -> None:
        self._stream = stream
        self._inflater = inflater
        self._threads = threads
        self._stride = stride
        self._output: deque[bytes] = deque()
        self._job: Future[list[bytes]] | None = None

    def read_ready(self) -> bytes:
        return self._output.popleft() if self._output else b""

    async def read(self) -> bytes:
        inflater = self._inflater
        while not self._output:
            if self._job is None:
                if inflater.finished:
                    break
                while self._stream and inflater.needs_input:
                    inflater.feed(await self._stream.read())
                self.start()
            assert self._job is not None
            job, self._job = self._job, None
            self._output += job.result() if job.done() else await asyncio.wrap_future(job)
            if not inflater.finished:
                self.start()  # The thread works on while this output is parsed and decoded.
        return self.read_ready()

    def start(self) -> None:
        inflater, stride = self._inflater, self._stride()
        stream = self._stream
        while stream and inflater.waiting < stride // 2 and (chunk := stream.read_ready()):
            inflater.feed(chunk)
        if not inflater.needs_input:
            self._job = self._threads.submit(inflater.inflate, stride)


async def read_head(chunks: Chunks, is_enough: Callable[[bytes], bool]) -> bytes:
    """The first chunks, joined. It is empty only if the shard is."""
    head = await chunks.read()
    try:
        while head and not is_enough(head) and (chunk := await chunks.read()):
            head += chunk
    except CorruptError:
        pass  # The next read raises it again, after the records in the head.
    return head
