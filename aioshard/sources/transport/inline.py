"""The `InlineRead` of the raw client. It handles only a reply that is exactly as expected.

Any other reply, or a lost connection, is handed to a `RawReply`, which a task reads as usual.
"""

from collections.abc import AsyncGenerator, Callable

from aioshard.arguments import KIB
from aioshard.protocols import Receiver
from aioshard.shard import Shard
from aioshard.sources.transport.connection import Connection
from aioshard.sources.transport.raw_reply import RawReply

_LONGEST_HEAD = 4 * KIB


class RawInlineRead:
    """`read_reply` is the usual way to read the range, for a reply with an unexpected head."""

    is_deferrable = True

    def __init__(
        self,
        connection: Connection,
        shard: Shard,
        start: int,
        stop: int,
        receiver: Receiver,
        read_reply: Callable[[RawReply], AsyncGenerator[bytes, None]],
    ) -> None:
        self._connection = connection
        self._shard = shard
        self._start = start
        self._stop = stop
        self._receiver = receiver
        self._read_reply = read_reply
        self._has_head = False
        self._left = 0  # Bytes of the body still to come, once the head has.
        self._reply: RawReply | None = None

    @property
    def is_unread(self) -> bool:
        return self._connection.is_waiting

    def on_connect_progress(self) -> None:
        self._receiver.on_connect_progress()

    def feed(self, data: bytes | memoryview) -> None:
        left, body = self._left, data
        if not left:
            head = bytes(data[:_LONGEST_HEAD])
            end = head.find(b"\r\n\r\n") + 4
            if end >= 4 and self._is_expected(head[:end]):
                left, body = self._stop - self._start, data[end:]
        if not left or len(body) > left:
            self._as_reply().feed(data)
            self._receiver.needs_task()
            return
        self._has_head, self._left = True, (left := left - len(body))
        if body:
            self._receiver.received(body)
        if not left:
            self._connection.release(reuse=True)
            self._receiver.completed()

    def feed_end(self, *, orderly: bool) -> None:
        self._as_reply().feed_end(orderly=orderly)
        self._receiver.needs_task()

    def resume(self) -> AsyncGenerator[bytes, None]:
        reply = self._as_reply()
        return _rest(reply) if self._has_head else self._read_reply(reply)

    def abandon(self) -> None:
        self._as_reply().close()

    def _as_reply(self) -> RawReply:
        if self._reply is None:
            url = self._shard.url
            self._reply = RawReply.taking_over(self._connection, url, body_left=self._left)
        return self._reply

    def _is_expected(self, head: bytes) -> bool:
        """Whether the head is for this range and version. Of repeated fields, the last counts."""
        start, stop, size = self._start, self._stop, self._shard.size
        version, fields = (self._shard.version or "").encode(), head.lower()
        if stop - start == size:
            has_range = head.startswith(b"HTTP/1.1 200 ") and b"content-range:" not in fields
        else:
            has_range = head.startswith(b"HTTP/1.1 206 ") and head.startswith(
                b": bytes %d-%d/%d\r" % (start, stop - 1, size or 0),
                fields.rfind(b"\ncontent-range:") + len(b"\ncontent-range"),
            )
        return (
            has_range
            and b"\ncontent-length: %d\r" % (stop - start) in fields
            and head.startswith(b": %b\r" % version, fields.rfind(b"\netag:") + len(b"\netag"))
            and fields.count(b"\ncontent-length") == 1
            and b"encoding" not in fields.replace(b"\nvary: accept-encoding", b"")
            and b"\nwarning" not in fields
            and b"close" not in fields
        )


async def _rest(reply: RawReply) -> AsyncGenerator[bytes, None]:
    try:
        while chunk := await reply.read():
            yield chunk
    finally:
        reply.close()
