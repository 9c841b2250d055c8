"""A stream's bytes with its compression undone, off the event loop."""

from collections import deque
from collections.abc import Callable
from typing import Protocol

from aioshard.errors import CorruptError
from aioshard.fetch.readahead import Stream
from aioshard.formats.inflate import Inflater
from aioshard.tasks import Threads


class Chunks(Protocol):
    async def read(self) -> bytes:
        """The next chunk, or nothing at the end."""


class Inflated:
    def __init__(
        self, stream: Stream, inflater: Inflater, threads: Threads, stride: Callable[[], int]
    ) -> None:
        self._stream = stream
        self._inflater = inflater
        self._threads = threads
        self._stride = stride
        self._output: deque[bytes] = deque()

    async def read(self) -> bytes:
        inflater = self._inflater
        while not self._output and not inflater.finished:
            while inflater.needs_input:
                inflater.feed(await self._stream.read())
            stride = self._stride()
            while inflater.waiting < stride // 2 and (chunk := self._stream.read_ready()):
                inflater.feed(chunk)
            self._output += await self._threads.run(inflater.inflate, stride)
        return self._output.popleft() if self._output else b""


class Peeked:
    """Lets the first bytes be looked at before they are read."""

    def __init__(self, chunks: Chunks) -> None:
        self._chunks = chunks
        self._head = b""
        self._fault: CorruptError | None = None

    async def peek(self, is_enough: Callable[[bytes], bool]) -> bytes:
        try:
            while not is_enough(self._head) and (chunk := await self._chunks.read()):
                self._head += chunk
        except CorruptError as error:
            self._fault = error  # The records before it come first.
        return self._head

    async def read(self) -> bytes:
        if self._head:
            head, self._head = self._head, b""
            return head
        if self._fault is not None:
            raise self._fault
        return await self._chunks.read()
