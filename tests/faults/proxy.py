"""A proxy on loopback that passes requests to a real server, and spoils those that a test picks."""

import re
import socket
import threading
from contextlib import suppress

from tests.faults.scripted_s3 import halves
from tests.sources.scripted import Last, Server, reply

_UNASKED = b"HTTP/1.1 100 Continue\r\n\r\n"  # A DataNode sends it to every write.
_REDIRECT = re.compile(rb"(?im)^(location: http://)([^/\r]+)")


def _lose_the_reply(proxy, request):
    proxy.right(request)
    return proxy.reset(request)


def _cut_the_request(proxy, request):
    if request.body:
        with suppress(OSError):
            proxy.exchange(request, request.body[: len(request.body) // 2])
    return proxy.reset(request)


def _unfinished(answer):
    return halves(answer)[0][:-1]


FAULTS = {
    "503": lambda proxy, request: reply(503, b"busy", retry_after="0.01"),
    "429": lambda proxy, request: reply(429, b"busy", retry_after="0.01"),
    "reset": lambda proxy, request: proxy.reset(request),
    "lost reply": _lose_the_reply,
    "cut reply": lambda proxy, request: Last(_unfinished(proxy.right(request))),
    "reset reply": lambda proxy, request: proxy.reset(request, _unfinished(proxy.right(request))),
    "cut request": _cut_the_request,
}


class Proxy(Server):
    """`choose(request)` gives the name of a fault, or `None`. `met` lists those that were given.

    A server that a reply redirects to, such as a DataNode, gets a proxy that obeys the same choice.
    """

    def __init__(self, upstream, choose, turns):
        self.upstream, self.choose, self.met = upstream, choose, []
        self._turns, self._others, self._lock = turns, {}, threading.Lock()
        super().__init__(self._answer)

    def right(self, request):
        answer = self.exchange(request, request.body).removeprefix(_UNASKED)
        head, gap, body = answer.partition(b"\r\n\r\n")
        if request.method != "HEAD" and not re.search(
            rb"(?im)^(content-length|transfer-enc)", head
        ):
            return Last(head + gap + body)
        head = re.sub(rb"(?i)\r\nconnection: close", b"", head)
        return _REDIRECT.sub(self._lead_here, head) + gap + body

    def exchange(self, request, body):
        headers = request.headers | {"connection": "close"}
        lines = [f"{request.method} {request.target} HTTP/1.1", *map(": ".join, headers.items())]
        host, port = self.upstream.split(":")
        with (
            self._turns,
            socket.create_connection((host, int(port))) as line,
            line.makefile("rb") as stream,
        ):
            line.sendall("\r\n".join([*lines, "", ""]).encode() + body)
            if len(body) < len(request.body):
                line.shutdown(socket.SHUT_WR)
            return stream.read()

    def stop(self):
        for server in self._others.values():
            server.stop()
        super().stop()

    def _lead_here(self, found):
        if (netloc := found[2].decode()) in (self.upstream, self.netloc):
            return found[1] + self.netloc.encode()
        with self._lock:
            if netloc not in self._others:
                self._others[netloc] = Proxy(netloc, self._fault_for, self._turns)
        return found[1] + self._others[netloc].netloc.encode()

    def _fault_for(self, request):
        with self._lock:
            if fault := self.choose(request):
                self.met.append(fault)
        return fault

    def _answer(self, request):
        request.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        if len(request.body) < int(request.headers.get("content-length", 0)):
            return Last(b"")
        fault = self._fault_for(request)
        return FAULTS[fault](self, request) if fault else self.right(request)
