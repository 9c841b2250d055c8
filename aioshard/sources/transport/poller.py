"""Watches a pool's sockets for the event loop, and serves the oldest request first.

The loop alone would read every ready socket in each pass. With a fast store that blocks it for
long, and fills the whole read-ahead while the consumer waits for the first bytes. New memory also
costs page faults, so data that is not needed yet stays in the kernel.
"""

import asyncio
import selectors
import socket
import time
from operator import attrgetter
from typing import Protocol

from aioshard.sources.descriptors import in_use

_SHORTEST_TURN = 0.002  # Seconds of receiving in one pass of the loop.
_LONGEST_TURN = 0.006
_SHARE = 0.15  # Of the time spent elsewhere in the pass, so a busy loop still receives.
_POLL_AGAIN = 0.01  # Seconds. Listing hundreds of ready sockets costs as much as serving ten.


class Polled(Protocol):
    number: int
    """Rises with each request that is sent."""
    is_deferrable: bool
    is_waiting: bool

    def serve(self) -> bool:
        """Do what the socket is ready for. True if it probably has more."""


_by_age = attrgetter("number")


class Poller:
    def __init__(self) -> None:
        self._selector: selectors.BaseSelector | None = None
        self._waiting: list[Polled] = []  # The oldest is last.
        self._left_at = self._polled_at = 0.0

    def watch(self, sock: socket.socket, polled: Polled, before: int, events: int) -> None:
        """Change the events to wait for, from `before` to `events`. Zero means none."""
        selector = self._selector or self._open()
        if not before:
            selector.register(sock, events, polled)
        elif events:
            selector.modify(sock, events, polled)
        else:
            selector.unregister(sock)

    def close(self) -> None:
        """The next `watch` opens it again."""
        if self._selector is not None:
            self._loop.remove_reader(self._descriptor)
            self._selector.close()
            self._selector = None
            in_use.discard(self)

    def _open(self) -> selectors.BaseSelector:
        self._loop = asyncio.get_running_loop()
        self._selector = selector = selectors.DefaultSelector()
        self._descriptor: int = selector.fileno()
        in_use.add(self)
        self._loop.add_reader(self._descriptor, self._serve, selector)
        return selector

    def _serve(self, selector: selectors.BaseSelector) -> None:
        now = time.monotonic()
        ends = now + min(_LONGEST_TURN, max(_SHORTEST_TURN, _SHARE * (now - self._left_at)))
        if not self._waiting or now - self._polled_at > _POLL_AGAIN:
            self._poll(selector)
            self._polled_at = now
        waiting = self._waiting
        while waiting:
            polled = waiting.pop()
            polled.is_waiting = False
            while polled.serve() and time.monotonic() < ends:
                pass
            if time.monotonic() > ends:
                break
        self._left_at = time.monotonic()

    def _poll(self, selector: selectors.BaseSelector) -> None:
        for polled in self._waiting:
            polled.is_waiting = False
        self._waiting = []
        for key, _ in selector.select(0):
            if (polled := key.data).is_deferrable:
                polled.is_waiting = True
                self._waiting.append(polled)
            else:
                polled.serve()
        self._waiting.sort(key=_by_age, reverse=True)
