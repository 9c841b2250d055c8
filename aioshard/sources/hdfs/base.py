"""A source made of a few file operations: versions, tokens and writing are the same in each way."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from typing import Any, TypeVar

from aioshard.arguments import MIB
from aioshard.errors import AioshardError, NotFoundError, SpecError, UnavailableError
from aioshard.shard import Directory, Shard, changed, check_unchanged
from aioshard.sources.hdfs.drafts import Draft
from aioshard.sources.hdfs.failures import LoginError
from aioshard.sources.shared import Issued, Token
from aioshard.sources.wire.replies import cut_short
from aioshard.tasks import Tasks, Threads

T = TypeVar("T")

# HDFS looks up the later blocks of a read by name. Its smallest block is this long.
_ONE_BLOCK = MIB
# Seconds that a failed write spends on removing its draft.
_TIDYING = 5.0


class HdfsSource(ABC):
    def __init__(self, options: Mapping[str, Any], threads: Threads) -> None:
        self._options = options
        self._threads = threads
        self._tasks = Tasks()
        given = options.get("token")
        self._token = Token(given, self._tasks, threads) if given else None

    @abstractmethod
    async def stat(self, url: str, /) -> Shard | Directory: ...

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

    async def read(
        self, shard: Shard, start: int, stop: int | None, /
    ) -> AsyncGenerator[bytes, None]:
        """HDFS cannot read on a condition, so we look at the file once it has been opened."""
        if stop is not None and start >= stop:
            return
        found, position = None, start
        try:
            async with aclosing(self.stream(shard.url, start, stop)) as chunks:
                async for chunk in chunks:
                    found = found or await self._unchanged(shard)
                    position += len(chunk)
                    if position > (found.size or 0):
                        raise changed(shard)
                    yield chunk
        except UnavailableError:
            # A range past the end, or blocks that are gone, fail like a DataNode that is down.
            if start < ((await self._unchanged(found or shard)).size or 0):
                raise
            return
        if found is None or position - start > _ONE_BLOCK:
            found = await self._unchanged(found or shard)
        size = found.size or 0
        if position < (size if stop is None else min(stop, size)):
            raise cut_short(shard.url)

    async def put(self, url: str, data: bytes, /, *, overwrite: bool) -> None:
        draft = await self.begin_upload(url)
        try:
            await draft.put_part(0, 0, data, last=True)
            await draft.publish(overwrite=overwrite)
        except BaseException:
            with suppress(AioshardError, TimeoutError):
                await asyncio.wait_for(draft.abort(), _TIDYING)
            raise

    async def begin_upload(self, url: str, /) -> Draft:
        if url.endswith("/") or url.count("/") < 3:
            raise SpecError("this is a folder; name a file to write", url=url)
        return Draft(self, url)

    async def aclose(self) -> None:
        await self._tasks.aclose()

    async def _unchanged(self, shard: Shard) -> Shard:
        found = await self.stat(shard.url)
        if not isinstance(found, Shard):
            raise NotFoundError("this is a folder, not a file", url=shard.url)
        check_unchanged(shard, size=found.size, version=found.version)
        return found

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
