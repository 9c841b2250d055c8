"""Uploads to HDFS: parts are appended to a hidden file, which is then renamed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from aioshard.errors import AioshardError, ChangedError, ExistsError, NotFoundError, name_taken
from aioshard.shard import Directory, Shard
from aioshard.urls import redact, split_query


class Files(Protocol):
    async def stat(self, url: str, /) -> Shard | Directory: ...
    async def write(self, url: str, data: bytes, *, append: bool) -> None: ...
    async def rename(self, url: str, target: str, *, overwrite: bool) -> None: ...
    async def delete(self, url: str, /) -> None: ...


class HdfsUpload:
    in_order = True

    def __init__(self, files: Files, target: str) -> None:
        self._files = files
        self._target = target
        address, query = split_query(target)
        self._url = f"{address.rpartition('/')[0]}/.aioshard-{os.urandom(12).hex()}.tmp{query}"
        self._size = 0
        self._last_write_failed = False
        self._finished: Shard | None = None

    async def put_part(self, number: int, offset: int, data: bytes, /, *, last: bool) -> None:
        end = offset + len(data)
        if end <= self._size and end:
            return
        if offset != self._size:
            raise ValueError("the parts of a file in HDFS must be sent in order")
        with self._naming_target():
            if offset and self._last_write_failed:
                # An empty append succeeds only once the failed attempt's lease has ended, so the
                # size is final.
                await self._files.write(self._url, b"", append=True)
                size = (await self._stat_temporary()).size or 0
                if not offset <= size <= end:
                    raise self._content_error()
                data = data[size - offset :]
            self._last_write_failed = True
            await self._files.write(self._url, data, append=offset > 0)
        self._size, self._last_write_failed = end, False

    async def publish(self, *, overwrite: bool) -> None:
        with self._naming_target():
            if self._finished is None:
                if not self._size:
                    await self._files.write(self._url, b"", append=False)
                if (temporary := await self._stat_temporary()).size != self._size:
                    raise self._content_error()
                self._finished = temporary
            match await self._find(self._target):
                case Directory():
                    raise ExistsError("a folder has this name; choose another")
                case Shard(version=self._finished.version) if not await self._find(self._url):
                    return  # An earlier rename took effect, and its answer was lost.
                case Shard() if not overwrite:
                    raise name_taken(self._target)
            await self._files.rename(self._url, self._target, overwrite=overwrite)

    async def abort(self) -> None:
        with self._naming_target():
            await self._files.delete(self._url)

    async def _find(self, url: str) -> Shard | Directory | None:
        try:
            return await self._files.stat(url)
        except NotFoundError:
            return None

    async def _stat_temporary(self) -> Shard:
        if not isinstance(found := await self._find(self._url), Shard):
            raise self._content_error()
        return found

    def _content_error(self) -> ChangedError:
        return ChangedError("the unfinished file does not hold what was sent; write it again")

    @contextmanager
    def _naming_target(self) -> Iterator[None]:
        try:
            yield
        except AioshardError as error:
            error.url = redact(self._target)
            raise
