"""Watches a pool's sockets for the event loop, and serves the oldest request first.

The loop would read every ready socket in each pass. With a fast store, that holds it for long, and
fills the whole window while the consumer waits for the front of it. Memory that is touched for the
first time costs more than its bytes do, so what can wait is left with the kernel.
"""

import asyncio
import selectors
import socket
import time
from operator import attrgetter
from typing import Protocol

_SHORTEST_TURN = 0.0004  # Seconds of receiving in one pass of the loop: two or three large reads.
_LONGEST_TURN = 0.006
_SHARE = 0.15  # Of the time that the rest of the pass took, or a busy loop would starve us.


class Polled(Protocol):
    number: int
    """Rises with each request that is sent."""
    can_wait: bool
    is_passed_over: bool

    def serve(self) -> bool:
        """Do what the socket is ready for. True if it probably has more."""


_by_age = attrgetter("number")


class Poller:
    def __init__(self) -> None:
        self._selector: selectors.BaseSelector | None = None
        self._left_at = 0.0

    def watch(self, sock: socket.socket, polled: Polled, before: int, events: int) -> None:
        """Change what is waited for. Zero is nothing."""
        selector = self._selector or self._open()
        if not before:
            selector.register(sock, events, polled)
        elif events:
            selector.modify(sock, events, polled)
        else:
            selector.unregister(sock)

    def close(self) -> None:
        if self._selector is not None:
            self._loop.remove_reader(self._descriptor)
            self._selector.close()
            self._selector = None

    def _open(self) -> selectors.BaseSelector:
        self._loop = asyncio.get_running_loop()
        self._selector = selector = selectors.DefaultSelector()
        self._descriptor: int = selector.fileno()
        self._loop.add_reader(self._descriptor, self._serve, selector)
        return selector

    def _serve(self, selector: selectors.BaseSelector) -> None:
        ready: list[Polled] = sorted([key.data for key, _ in selector.select(0)], key=_by_age)
        now = time.monotonic()
        ends = now + min(_LONGEST_TURN, max(_SHORTEST_TURN, _SHARE * (now - self._left_at)))
        for polled in ready:
            polled.is_passed_over = now > ends and polled.can_wait
            if not polled.is_passed_over:
                while polled.serve() and time.monotonic() < ends:
                    pass
                now = time.monotonic()
        self._left_at = now
