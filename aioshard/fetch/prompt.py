"""Beginning a transfer without a task, which would cost more than the rest of a small request.

A task takes over at the first thing out of the ordinary, so retries, stalls and hedges are still
decided by `Request` alone.
"""

import asyncio
from collections.abc import AsyncGenerator, Coroutine
from contextlib import suppress
from typing import Any

from aioshard.fetch.requests import Counters, Request, Store
from aioshard.fetch.transfer import Transfer
from aioshard.protocols import InlineRead
from aioshard.runtime.tasks import Tasks


class PromptRequest(Request):
    """It is its flight's `Receiver`, and stands in for its transfer's task."""

    __slots__ = ("_flight", "_is_cancelled", "_rest", "_successor", "_tasks", "_transfer")

    def __init__(self, store: Store, transfer: Transfer, counters: Counters, tasks: Tasks) -> None:
        super().__init__(store, transfer.shard.url, counters)
        self._transfer = transfer
        self._tasks = tasks
        self._is_cancelled = False
        self._flight: InlineRead | None = None
        self._rest: AsyncGenerator[bytes, None] | None = None
        self._successor: asyncio.Task[None] | None = None

    def begin(self) -> None:
        self._transfer.task = self
        self._transfer.began(self)
        if (ticket := self.store.gate.enter(self._counters)) is None:
            self._send()
        else:
            self._ticket = ticket
            ticket.add_done_callback(self._admitted)

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._successor is not None:
            self._successor.cancel()  # Not its ticket, which may have been granted just now.
        elif self._ticket is not None:
            self._ticket.cancel()
        else:
            self._let_go(None)

    def on_connect_progress(self) -> None:
        self._heard_at = self._progress_at = self.store.clock.now()

    def received(self, chunk: bytes | memoryview) -> None:
        self.heard(len(chunk), progress=True)
        try:
            self._transfer.deliver(chunk)
        except Exception as error:  # It may have counted bytes that it did not keep, so no retry.
            self._give_up(error)
        except BaseException:
            self.cancel()
            raise

    def completed(self) -> None:
        if self._flight is not None:
            self._flight = None
            self._end_attempt(False)
            self._transfer.end()

    def needs_task(self) -> None:
        if self._flight is not None:
            self._rest = self._flight.resume()
        self._successor = self._tasks.spawn(self._transfer.conclude(self._go_on))
        self._successor.add_done_callback(self._let_go)

    def check(self, now: float, /) -> None:
        if self._task is not None:
            super().check(now)
        elif self._successor is not None or self._flight is None or self._flight.is_unread:
            return
        elif self._is_overdue(now) or self._may_soon_be_hedged(now):
            self.needs_task()

    def _admitted(self, ticket: asyncio.Future[None]) -> None:
        self._ticket = None
        if not self._is_cancelled:
            self._send()
            return
        self._has_slot = not ticket.cancelled()
        self._let_go(None)

    def _send(self) -> None:
        transfer = self._transfer
        self._take_slot()
        self._count_attempt(self._receive)
        with suppress(Exception):  # A task meets it again, and keeps it for its turn.
            self._flight = self.store.source.send_read(
                transfer.shard, transfer.start, transfer.stop or 0, self
            )
        if self._flight is None:
            self.needs_task()

    def _receive(self) -> Coroutine[Any, Any, None]:
        rest, self._rest = self._rest, None
        return self._transfer.receive_range(self, rest)

    async def _go_on(self, transfer: Transfer) -> None:
        await self.run(self._receive, hedged=True)

    def _let_go(self, _: object) -> None:
        """A task that is cancelled before it starts cleans nothing up."""
        self._give_up(None)

    def _give_up(self, error: Exception | None) -> None:
        if self._flight is not None:
            self._flight.abandon()
            self._flight = self._rest = None
        self._end_attempt(False)
        if not self._transfer.done:
            self._transfer.end(error or RuntimeError("the read was cancelled"))
