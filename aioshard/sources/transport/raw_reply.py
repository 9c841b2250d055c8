"""A reply of the raw client. A body of known length bypasses the parser."""

import asyncio
from collections import deque
from collections.abc import Mapping
from typing import Self

import httptools

from aioshard.arguments import KIB
from aioshard.errors import AioshardError
from aioshard.sources.transport.connection import Connection
from aioshard.sources.transport.replies import cut_short, malformed

# Unread bytes of one reply at which we stop receiving. They lie outside the client's budget.
_HIGH_WATER = 512 * KIB
# Bytes of a reply that may come before the end of its head.
_MAX_HEAD = 256 * KIB


class RawReply:
    """A `Reply`, which httptools fills through the `on_` methods."""

    is_deferrable = False

    def __init__(self, connection: Connection, url: str, bodiless: bool) -> None:
        self.status = 0
        self.received = 0
        self._fields: dict[str, str] = {}
        self.headers: Mapping[str, str] = self._fields
        self._connection: Connection | None = connection
        self._url = url
        self._bodiless = bodiless
        self._chunks: deque[bytes] = deque()
        self._buffered = 0
        self._left = 0  # Bytes of the body still to come, where its length is known.
        self._whole = self._reusable = False
        self._error: AioshardError | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._parser = httptools.HttpResponseParser(self)

    @classmethod
    def to(cls, request: bytes, connection: Connection, url: str, bodiless: bool) -> Self:
        reply = cls(connection, url, bodiless)
        if not connection.send(request, reply):
            reply.close()
        return reply

    @classmethod
    def taking_over(cls, connection: Connection, url: str, *, body_left: int) -> Self:
        """Take over from an inline read, before the head or within a body of known length."""
        connection.listen(reply := cls(connection, url, False))
        if body_left:
            reply.status, reply._left, reply._reusable = 200, body_left, True
            reply._fields["content-length"] = str(body_left)
        return reply

    async def head(self) -> None:
        while not self.status:
            await self._more()

    async def read(self) -> bytes:
        while not self._chunks:
            if self._whole:
                return b""
            await self._more()
        chunk = self._chunks.popleft()
        self._buffered -= len(chunk)
        if not self._chunks and self._connection:
            self._connection.resume_reading()
        return chunk

    def close(self) -> None:
        if self._connection:
            self._end(cut_short(self._url))

    def _more(self) -> asyncio.Future[None]:
        if self._connection is None:
            raise self._error or cut_short(self._url)
        self._waiter = self._connection.loop.create_future()
        return self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _end(self, error: AioshardError | None) -> None:
        """Release the connection, which may serve others while our chunks are still unread."""
        connection, self._connection = self._connection, None
        self._error = error
        del self._parser  # It refers back to us.
        if connection:
            connection.release(reuse=self._reusable and error is None)
        self._wake()

    def on_connect_progress(self) -> None:
        pass

    def feed(self, data: bytes | memoryview) -> None:
        self.received += len(data)
        try:
            if self._left > 0:
                self.on_body(bytes(data[: self._left]))
                self._whole = not self._left
                self._reusable &= len(self._chunks[-1]) == len(data)
            else:
                self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._end(malformed("a reply that is not valid HTTP", self._url))
            return
        if self._whole:
            self._end(None)
        elif self.status:
            if self._buffered >= _HIGH_WATER and self._connection:
                self._connection.pause_reading()
            self._wake()
        elif self.received > _MAX_HEAD:
            self._end(malformed("a reply whose head has no end", self._url))

    def feed_end(self, *, orderly: bool) -> None:
        """Only a body without any framing may end with its connection."""
        framed = "content-length" in self._fields or "transfer-encoding" in self._fields
        self._whole = bool(orderly and self.status and not framed)
        self.close()

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # Later ones are trailers.
            self._fields[name.decode("latin-1").lower()] = value.decode("latin-1").rstrip()

    def on_message_begin(self) -> None:
        if self._whole:
            raise ValueError("a second reply to one request")

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) < 200:
            self._fields.clear()
            return
        self.status = status
        self._reusable = self._parser.should_keep_alive()
        self._whole = self._bodiless
        if not self._bodiless and "transfer-encoding" not in self._fields:
            self._left = int(self._fields.get("content-length", 0))

    def on_body(self, chunk: bytes) -> None:
        if self._whole:
            raise ValueError("a body in the reply to a HEAD")
        if chunk:
            self._chunks.append(chunk)
            self._buffered += len(chunk)
            self._left -= len(chunk)

    def on_message_complete(self) -> None:
        self._whole = bool(self.status)
