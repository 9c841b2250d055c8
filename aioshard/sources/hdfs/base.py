"""A source made of a few file operations: versions, tokens and writing are the same in each way."""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from typing import Any, TypeVar

from aioshard.arguments import MIB
from aioshard.errors import AioshardError, NotFoundError, SpecError, UnavailableError
from aioshard.runtime.tasks import Tasks
from aioshard.runtime.threads import Threads
from aioshard.shard import Directory, Shard, changed, check_unchanged
from aioshard.sources.hdfs.drafts import Draft
from aioshard.sources.hdfs.failures import LoginError
from aioshard.sources.shared import Issued, Token
from aioshard.sources.wire.replies import cut_short

T = TypeVar("T")

_SMALLEST_BLOCK = MIB
# Where blocks are small, one look at the file vouches for this many bytes, which wait for it.
_BETWEEN_LOOKS = 16 * MIB
# Seconds that a write spends on removing drafts.
_TIDYING = 5.0


class HdfsSource(ABC):
    def __init__(self, options: Mapping[str, Any], threads: Threads) -> None:
        self._options = options
        self._threads = threads
        self._tasks = Tasks()
        given = options.get("token")
        self._token = Token(given, self._tasks, threads) if given else None
        self._litter: list[Draft] = []

    @abstractmethod
    async def look(self, url: str) -> tuple[Shard | Directory, int]:
        """What has this name, and the length of its blocks, or 0 if HDFS does not say."""

    @abstractmethod
    def stream(self, url: str, start: int, stop: int | None) -> AsyncGenerator[bytes, None]:
        """Bytes of whatever has this name now."""

    @abstractmethod
    async def write(self, url: str, data: bytes, *, append: bool) -> None:
        """Without `append`, it replaces the file and makes missing folders."""

    @abstractmethod
    async def rename(self, url: str, target: str, *, overwrite: bool) -> None: ...

    @abstractmethod
    async def delete(self, url: str, /) -> None: ...

    async def stat(self, url: str, /) -> Shard | Directory:
        return (await self.look(url))[0]

    async def read(
        self, shard: Shard, start: int, stop: int | None, /
    ) -> AsyncGenerator[bytes, None]:
        """HDFS cannot read on a condition, and may look up each block of a read by the name.

        So a block's bytes are given only after a look at the file, made once the block has begun.
        """
        if stop is not None and start >= stop:
            return
        found, held = None, deque[bytes]()
        position = looked_at = vouched_for = start
        try:
            async with aclosing(self.stream(shard.url, start, stop)) as chunks:
                async for chunk in chunks:
                    held.append(chunk)
                    position += len(chunk)
                    if found is None or position > max(vouched_for, looked_at + _BETWEEN_LOOKS):
                        found, block = await self._unchanged(found or shard)
                        looked_at, vouched_for = position, position + -position % block
                    if position > (found.size or 0):
                        raise changed(shard)
                    while held and position <= vouched_for:
                        yield held.popleft()
        except UnavailableError:
            # A range past the end, or blocks that are gone, fail like a DataNode that is down.
            found, _ = await self._unchanged(found or shard)
            while held:
                yield held.popleft()
            if start < (found.size or 0):
                raise
            return
        if found is None or held or position - start > _SMALLEST_BLOCK:
            found, _ = await self._unchanged(found or shard)
        while held:
            yield held.popleft()
        size = found.size or 0
        if position < (size if stop is None else min(stop, size)):
            raise cut_short(shard.url)

    async def put(self, url: str, data: bytes, /, *, overwrite: bool) -> None:
        draft = await self.begin_upload(url)
        try:
            await draft.put_part(0, 0, data, last=True)
            await draft.publish(overwrite=overwrite)
        except BaseException:
            self._litter.append(draft)
            raise
        finally:
            await self._tidy()

    async def begin_upload(self, url: str, /) -> Draft:
        if url.endswith("/") or url.count("/") < 3:
            raise SpecError("this is a folder; name a file to write", url=url)
        return Draft(self, url)

    async def aclose(self) -> None:
        await self._tasks.aclose()

    async def _tidy(self) -> None:
        """What failed a write often keeps its draft too, so the next write tries again."""
        with suppress(UnavailableError, TimeoutError):
            async with asyncio.timeout(_TIDYING):
                while self._litter:
                    draft = self._litter.pop()
                    try:
                        await draft.abort()
                    except (UnavailableError, asyncio.CancelledError):
                        self._litter.append(draft)
                        raise
                    except AioshardError:
                        continue

    async def _unchanged(self, shard: Shard) -> tuple[Shard, int]:
        found, block = await self.look(shard.url)
        if not isinstance(found, Shard):
            raise NotFoundError("this is a folder, not a file", url=shard.url)
        check_unchanged(shard, size=found.size, version=found.version)
        return found, max(block, _SMALLEST_BLOCK)

    async def _logged_in(self, attempt: Callable[[Issued | None], Awaitable[T]]) -> T:
        """Once more with a new token, if HDFS refuses the old one and there is a way to renew."""
        if (token := self._token) is None:
            return await attempt(None)
        issued = await token.get()
        try:
            return await attempt(issued)
        except LoginError:
            if not token.renewable:
                raise
        token.discard(issued)
        return await attempt(await token.get())
