"""Sockets and timers, on one thread. This is not asyncio, whose cost for each request is near a
client's: on a small machine, a benchmark would measure the store.
"""

import heapq
import os
import selectors
import socket
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count

from .faults import Fault, Faults
from .link import Link
from .messages import Reply, Request
from .s3 import Bucket

_LONGEST_HEAD = 1 << 16
_LONGEST_SLEEP = 3600.0  # Seconds; a stall's timer may be infinite, and `select`'s may not.
_MORE_FOLLOWS = getattr(socket, "MSG_MORE", 0)  # Linux then sends the head with the body.
_COUNTED_AS = {"get": "gets", "head": "heads", "list": "lists"}
_TOTALS = ("requests", "gets", "heads", "lists", "bytes_sent", "connections", "faults")


class Server:
    def __init__(self, bucket: Bucket, faults: Faults, link: Link, *, control: int):
        self.bucket = bucket
        self.faults = faults
        self.link = link
        self.selector = selectors.DefaultSelector()
        self.open_connections = self.in_flight = 0
        self.reset_stats()
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._ties = count()
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1 << 14)
        self._listener.setblocking(False)
        self.port: int = self._listener.getsockname()[1]
        self.selector.register(self._listener, selectors.EVENT_READ, self._accept)
        self.selector.register(control, selectors.EVENT_READ)

    def serve_until_called(self) -> None:
        """Serve until the control pipe is readable. Sockets go first, so the stats are current."""
        timers, called = self._timers, False
        while not called:
            sleep = min(timers[0][0] - time.monotonic(), _LONGEST_SLEEP) if timers else None
            for key, events in self.selector.select(sleep):
                if key.data:
                    key.data(events)
                else:
                    called = True
            now = time.monotonic()
            while timers and timers[0][0] <= now:
                heapq.heappop(timers)[2]()

    def call_at(self, when: float, function: Callable[[], None]) -> None:
        heapq.heappush(self._timers, (when, next(self._ties), function))

    def stats(self) -> dict[str, float]:
        return {
            **self.totals,
            "open_connections": self.open_connections,
            "peak_in_flight": self.peak_in_flight,
            "cpu_seconds": time.process_time() - self._cpu_before,
        }

    def reset_stats(self) -> None:
        self.totals = dict.fromkeys(_TOTALS, 0)
        self.peak_in_flight = self.in_flight
        self._cpu_before = time.process_time()

    def _accept(self, events: int) -> None:
        with suppress(OSError):  # Until none is waiting.
            while True:
                _Connection(self, self._listener.accept()[0])


class _Connection:
    """Answers one request at a time. While it has a reply, it awaits one timer or its socket."""

    def __init__(self, server: Server, sock: socket.socket):
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._server = server
        self._socket = sock
        self._received = b""
        self._ready_at = time.monotonic() + server.link.connect
        self._reply: Reply | None = None
        self._keep_alive = True
        self._fault: Fault | None = None
        # Places in the reply: sent <= reserved <= limit, where it ends or its fault strikes.
        self._sent = self._reserved = self._limit = 0
        server.selector.register(sock, selectors.EVENT_READ, self._on_event)
        server.totals["connections"] += 1
        server.open_connections += 1

    def _on_event(self, events: int) -> None:
        if events & selectors.EVENT_WRITE:
            self._server.selector.modify(self._socket, selectors.EVENT_READ, self._on_event)
            self._advance()
            return
        try:
            data = self._socket.recv(_LONGEST_HEAD)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        self._received += data
        if not data or len(self._received) > _LONGEST_HEAD:
            self._close()
        elif not self._reply:
            self._take_request()

    def _take_request(self) -> None:
        head, complete, rest = self._received.partition(b"\r\n\r\n")
        if not complete:
            return
        server = self._server
        # The delay starts now, so the work of answering hides within it.
        self._ready_at = max(self._ready_at, time.monotonic()) + server.link.first_byte
        self._received = rest
        request = Request(head)
        self._keep_alive = request.keep_alive
        self._fault = fault = server.faults.draw(request, is_kept_alive=self._sent > 0)
        self._reply = reply = server.bucket.answer(request, fault)
        self._sent = self._reserved = 0
        self._limit = reply.size
        if fault:
            server.totals["faults"] += 1
            if fault.kind == "straggler":
                self._ready_at += fault.seconds
            elif fault.kind in ("cut", "reset", "stale", "stall"):
                self._limit = reply.middle if fault.in_body else 0
        server.totals["requests"] += 1
        if counter := _COUNTED_AS.get(request.operation):
            server.totals[counter] += 1
        server.in_flight += 1
        server.peak_in_flight = max(server.peak_in_flight, server.in_flight)
        server.call_at(self._ready_at, self._advance)

    def _advance(self) -> None:
        """Send what is due, and arrange to be called for the rest."""
        if not (reply := self._reply):
            return  # The client left while the timer ran.
        server = self._server
        if self._sent < self._reserved and not self._send(reply):
            return
        if self._sent < self._limit:
            size = min(self._limit - self._sent, server.link.slice_size)
            self._reserved += size
            self._ready_at = server.link.reserve(size, self._ready_at, time.monotonic())
            server.call_at(self._ready_at, self._advance)
        elif self._fault and self._sent < reply.size:
            self._apply_fault(self._fault, reply)
        elif self._keep_alive:
            self._drop_reply()
            self._take_request()
        else:
            self._close()

    def _send(self, reply: Reply) -> bool:
        """Whether all that is reserved went out. If not, we await the socket, or have closed it."""
        in_memory = len(reply.data)
        try:
            while self._sent < min(self._reserved, in_memory):
                flags = _MORE_FOLLOWS if self._reserved > in_memory else 0
                self._sent += self._socket.send(reply.data[self._sent : self._reserved], flags)
            while reply.file is not None and self._sent < self._reserved:
                offset = reply.offset + self._sent - in_memory
                size = self._reserved - self._sent
                if not (sent := os.sendfile(self._socket.fileno(), reply.file, offset, size)):
                    raise EOFError("the file was shortened")
                self._sent += sent
                self._server.totals["bytes_sent"] += sent
        except BlockingIOError:
            both = selectors.EVENT_READ | selectors.EVENT_WRITE
            self._server.selector.modify(self._socket, both, self._on_event)
            return False
        except (OSError, EOFError):
            self._close()
            return False
        return True

    def _apply_fault(self, fault: Fault, reply: Reply) -> None:
        if fault.kind == "stall":
            self._limit = reply.size
            self._ready_at = time.monotonic() + fault.seconds
            self._server.call_at(self._ready_at, self._advance)
            return
        if fault.kind == "reset":
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._close()

    def _drop_reply(self) -> None:
        reply, self._reply = self._reply, None
        if reply:
            self._server.in_flight -= 1
            if reply.file is not None:
                os.close(reply.file)

    def _close(self) -> None:
        self._drop_reply()
        self._server.selector.unregister(self._socket)
        self._server.open_connections -= 1
        self._socket.close()
