"""Where a TSV file's bytes come from: a container that a SAS token file names, or `open(path)`."""

import io
import os
import re
import threading
import weakref
from collections.abc import AsyncGenerator, Sequence
from typing import Any, Protocol
from urllib.parse import unquote

import anyio

from aioshard import Directory, NotFoundError, Shard, SpecError
from aioshard.arguments import MIB
from aioshard.shard import changed
from aioshard.urls import base_name

_CONTAINER_URL = re.compile(r"(https?://[^?]+)/([^/?]+)/?\?(.+)")
_SCHEME = "opened"


class Container:
    """An Azure container, from the first line of a token file: its URL with a SAS."""

    def __init__(self, first_line: str, path: str) -> None:
        if not (match := _CONTAINER_URL.fullmatch(first_line)):
            raise SpecError(
                "the first line must be a container's URL with its SAS, as in "
                "https://account.blob.core.windows.net/container?sv=…&sig=…",
                url=path,
            )
        self._name = unquote(match[2])
        self.storage_options = {
            f"az://{self._name}": {"account_host": match[1], "sas_token": match[3]}
        }

    def url_of(self, *paths: str) -> str | None:
        """The blob's URL, from what follows the container's name in the first path that has it.

        `azcopy` counts as that name too. A whole path component is preferred to the end of one.
        """
        names = re.escape(self._name), "azcopy"
        for start in "(?:^|/)", "":
            for path in (path for path in paths if "://" not in path):
                for name in names:
                    if match := re.search(f"{start}{name}/+", path):
                        return f"az://{self._name}/{path[match.end() :]}"
        return None


class Opener(Protocol):
    def open(self, path: str, /) -> Any: ...


class OpenedSource:
    """A source of one file that `opener` opens, and of sidecars that have been read already."""

    can_list = False

    def __init__(self, opener: Opener, path: str) -> None:
        self.url = f"{_SCHEME}://blob_storage/{base_name(path)}"
        self.sidecars: dict[str, bytes] = {}
        self._opener, self._path = opener, path
        self._handles: dict[int, _Handle] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._opener, self._path), {"sidecars": self.sidecars}

    @property
    def sources(self) -> dict[str, Any]:
        return {_SCHEME: self}

    async def stat(self, url: str, /) -> Shard | Directory:
        if url in self.sidecars:
            return Shard(url, size=len(self.sidecars[url]))
        if url != self.url:
            raise NotFoundError("there is no such file", url=url)
        return Shard(url, size=self._handle().size)

    async def read(
        self, shard: Shard, start: int, stop: int | None, /
    ) -> AsyncGenerator[bytes, None]:
        if shard.url in self.sidecars:
            yield self.sidecars[shard.url][start:stop]
            return
        handle = self._handle()
        end = handle.size if stop is None else min(stop, handle.size)
        for low in range(start, end, MIB):
            yield await anyio.to_thread.run_sync(handle.read, low, min(low + MIB, end))

    def read_ranges(self, shard: Shard, starts: Sequence[int], stops: Sequence[int]) -> list[bytes]:
        ranges = list(map(self._handle().read, starts, stops))
        if sum(map(len, ranges)) != sum(stops) - sum(starts):
            raise changed(shard)
        return ranges

    def open(self) -> None:
        """Open the file now, on the caller's thread, since the opener may download it."""
        self._handle()

    def _handle(self) -> "_Handle":
        """This process's open file. A forked child would share its parent's file position."""
        if (handle := self._handles.get(pid := os.getpid())) is None:
            handle = self._handles.setdefault(pid, _Handle(self._opener.open(self._path)))
        return handle


class _Handle:
    def __init__(self, file: Any) -> None:
        weakref.finalize(self, file.close)
        self._file = getattr(file, "buffer", file)
        if isinstance(self._file.read(0), str):  # Its positions do not count bytes.
            self._file = io.BytesIO(file.read().encode())
        self._lock = threading.Lock()
        self._file.seek(0, os.SEEK_END)
        self.size: int = self._file.tell()

    def read(self, start: int, stop: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return bytes(self._file.read(stop - start))
