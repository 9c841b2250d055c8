"""The async writer."""

import asyncio
import weakref
from collections.abc import AsyncIterable, Generator, Iterable
from contextlib import suppress
from typing import Any, Self

from aioshard.resources import Resources
from aioshard.shard import Shard
from aioshard.writing.dealing import Dealer
from aioshard.writing.sink import Sink
from aioshard.writing.target import Name, WriteOptions, check_target


class Writer:
    """What `create` gives. A clean exit from `async with`, or `aclose`, publishes the shards.

    An exception, `abort` or dropping the writer discards whatever is unpublished.
    """

    def __init__(self, resources: Resources, spec: Name, options: WriteOptions) -> None:
        self._target = target = check_target(spec, options)
        self._dealer = Dealer(target, resources.budget.share // 8)
        self._sink = sink = Sink(resources, target)
        self._turn = asyncio.Lock()
        self._open = self._finished = False
        self._is_over = False  # Published or given up. After a failure, closing again raises again.
        sink.scope.stopping.subscribe(weakref.finalize(self, sink.scope.close).detach)

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        self._sink.scope.check_loop()
        async with self._turn:
            self._check()
            if not self._open:
                try:
                    await self._sink.start()
                except BaseException:
                    await self._free()
                    raise
                self._open = True
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is None:
            await self.aclose()
            return
        try:
            if issubclass(kind, Exception) and not self._target.names.fixed:
                # Numbered shards that are complete do not depend on how fast the store was.
                with suppress(Exception):
                    await self._sink.complete(self._dealer.ready)
        finally:
            await self.abort()

    @property
    def shards(self) -> list[Shard]:
        """Those published so far, in order, with their sizes and counts."""
        return [shard for _, shard in sorted(self._sink.published.copy().items())]

    async def write(self, record: Any) -> None:
        """If it raises `ValueError`, the record is not written, and the writer goes on."""
        if not self._open:
            await self
        ready = self._dealer.ready
        if ready:
            await self._sink.accept(ready)
        self._check()
        self._dealer.add(record)
        if ready:
            self._sink.offer(ready)

    async def write_many(self, records: Iterable[Any] | AsyncIterable[Any]) -> None:
        """As `write` for each in turn."""
        check_many(records)
        if isinstance(records, AsyncIterable):
            async for record in records:
                await self.write(record)
            return
        if not self._open:
            await self
        rest, more = iter(records), True
        while more:
            await self._sink.accept(self._dealer.ready)
            self._check()
            more = self._dealer.add_until_ready(rest)

    async def aclose(self) -> None:
        """Publish everything, and free the writer."""
        if self._is_over:
            return
        try:
            if not self._open:
                await self
            async with self._turn:
                if not self._is_over:
                    self._check()
                    self._finished = True
                    self._dealer.finish()
                    await self._sink.complete(self._dealer.ready)
                    self._is_over = True
        finally:
            await self._free()

    async def abort(self) -> None:
        """Discard whatever is unpublished, and free the writer."""
        self._is_over = True
        await self._free()

    async def _free(self) -> None:
        await self._sink.scope.aclose()

    def _check(self) -> None:
        self._sink.check()
        if self._finished:
            raise RuntimeError("the writer is closed")


def check_many(records: object) -> None:
    if isinstance(records, str | bytes | dict):
        raise TypeError("write_many takes several records; use write for one")
