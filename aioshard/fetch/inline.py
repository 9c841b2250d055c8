"""Inline requests: reads that run on callbacks, since a task costs more than a small request.

A task takes over as soon as the reply is late or unexpected, so `Request` alone decides on retries,
timeouts and hedges.
"""

import asyncio
from collections.abc import AsyncGenerator, Coroutine
from contextlib import suppress
from typing import Any

from aioshard.fetch.requests import Counters, Request, Store
from aioshard.fetch.transfer import Transfer
from aioshard.protocols import InlineRead
from aioshard.runtime.tasks import Tasks


class InlineRequest(Request):
    """The `Receiver` of an inline read. Its transfer cancels it as it would cancel a task."""

    def __init__(self, store: Store, transfer: Transfer, counters: Counters, tasks: Tasks) -> None:
        super().__init__(store, transfer.shard.url, counters)
        self._transfer = transfer
        self._tasks = tasks
        self._is_cancelled = False
        self._read: InlineRead | None = None
        self._rest: AsyncGenerator[bytes, None] | None = None
        self._fallback: asyncio.Task[None] | None = None

    def begin(self) -> None:
        self._transfer.task = self
        self._transfer.attach(self)
        if (waiter := self.store.limiter.acquire_or_queue(self._counters)) is None:
            self._send()
        else:
            self._waiter = waiter
            waiter.add_done_callback(self._on_slot)

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._fallback is not None:
            self._fallback.cancel()  # The task owns any slot, and releases it.
        elif self._waiter is not None:
            self._waiter.cancel()
        else:
            self._clean_up(None)

    def on_connect_progress(self) -> None:
        self._data_at = self._progress_at = self.store.clock.now()

    def received(self, chunk: bytes | memoryview) -> None:
        self.on_data(len(chunk), progress=True)
        try:
            self._transfer.deliver(chunk)
        except Exception as error:  # No retry: the position may be past the lost bytes.
            self._abort(error)
        except BaseException:
            self.cancel()
            raise

    def completed(self) -> None:
        if self._read is not None:
            self._read = None
            self._end_attempt(False)
            self._transfer.end()

    def needs_task(self) -> None:
        if self._read is not None:
            self._rest = self._read.resume()
        self._fallback = self._tasks.spawn(self._transfer.run(self._continue))
        self._fallback.add_done_callback(self._clean_up)

    def check(self, now: float, /) -> None:
        if self._task is not None:
            super().check(now)
        elif self._fallback is not None or self._read is None or self._read.is_unread:
            return
        elif self._is_overdue(now) or self._may_soon_be_hedged(now):
            self.needs_task()

    def _on_slot(self, waiter: asyncio.Future[None]) -> None:
        self._waiter = None
        if not self._is_cancelled:
            self._send()
            return
        self._has_slot = not waiter.cancelled()
        self._clean_up(None)

    def _send(self) -> None:
        transfer = self._transfer
        self._take_slot()
        self._count_attempt(self._receive)
        with suppress(Exception):  # The task that runs instead reports this error, in order.
            self._read = self.store.source.send_read(
                transfer.shard, transfer.start, transfer.stop or 0, self
            )
        if self._read is None:
            self.needs_task()

    def _receive(self) -> Coroutine[Any, Any, None]:
        rest, self._rest = self._rest, None
        return self._transfer.receive_range(self, rest)

    async def _continue(self, transfer: Transfer) -> None:
        await self.run(self._receive, hedged=True)

    def _clean_up(self, _: object) -> None:
        """Clean up, also after a task that was cancelled before it could start."""
        self._abort(None)

    def _abort(self, error: Exception | None) -> None:
        if self._read is not None:
            self._read.abandon()
            self._read = self._rest = None
        self._end_attempt(False)
        if not self._transfer.done:
            self._transfer.end(error or RuntimeError("the read was cancelled"))
