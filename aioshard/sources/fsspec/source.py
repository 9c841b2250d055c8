"""The fsspec source. Reads cannot name a version, so each chunk is checked after it is read."""

import inspect
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import datetime
from functools import partial
from typing import Any

import fsspec

from aioshard.arguments import MIB
from aioshard.errors import AioshardError, NotFoundError, RangeIgnoredError, SpecError
from aioshard.protocols import Abilities
from aioshard.shard import Directory, Shard, check_unchanged
from aioshard.sources.fsspec.failures import failure, misconfigured
from aioshard.sources.fsspec.sessions import AsyncSession, Info, SyncSession
from aioshard.sources.stores import LOGIN
from aioshard.sources.transport.replies import cut_short

Session = AsyncSession | SyncSession

# Bytes per call. A slow link must deliver this much within the stall timeout.
_CHUNK = 2 * MIB
# Sessions of a sync file system, and logins at one host. OpenSSH drops those beyond ten at once.
_SESSIONS = 8
# More nested links to folders than this are taken for a loop.
_MAX_LINKS = 8
# The fields that can serve as a version, the most reliable first.
_VERSIONS = (
    "ETag", "etag", "blob_id", "sha", "md5", "CRC", "mtime", "modify", "LastModified",
    "last_modified", "modified", "updated", "created",
)  # fmt: skip


class FsspecSource:
    def __init__(self, scheme: str, flat: Mapping[str, Any], own: Mapping[str, Any]) -> None:
        try:
            self._kind = kind = fsspec.get_filesystem_class(scheme)
        except ImportError as error:
            raise SpecError(f"fsspec needs another package for {scheme}://: {error}") from None
        # Flat options may be another store's, so a file system gets only those that it names.
        named = {*inspect.signature(kind.__init__).parameters}
        named |= LOGIN.keys() if scheme in ("sftp", "ssh") else set()
        self._options = {name: value for name, value in flat.items() if name in named} | dict(own)
        self.abilities = Abilities(max_concurrency=None if kind.async_impl else _SESSIONS)
        # Each by the options that a URL holds, such as its host.
        self._shared: dict[str, AsyncSession] = {}
        self._idle: dict[str, list[SyncSession]] = {}
        self._logins: dict[str, threading.Semaphore] = {}
        self._closed = False

    async def scan(
        self, directory: str, /, *, prefix: str, recursive: bool
    ) -> AsyncGenerator[list[Shard | Directory], None]:
        above, slash, prefix = prefix.rpartition("/")
        pending = [(directory + above + slash, prefix, 0)]
        while pending:
            folder, prefix, links = pending.pop()
            if links > _MAX_LINKS:
                raise SpecError("links lead in a circle here; name the folders", url=folder)
            page = []
            for entry, is_link in await self._list(folder, prefix):
                if recursive and isinstance(entry, Directory):
                    pending.append((entry.url, "", links + is_link))
                else:
                    page.append(entry)
            yield page

    async def stat(self, url: str, /) -> Shard | Directory:
        async with self._session(url) as (session, path):
            return _describe(url, await session.info(path))

    async def read(
        self, shard: Shard, start: int, stop: int | None, /
    ) -> AsyncGenerator[bytes, None]:
        async with self._session(shard.url) as (session, path):
            info = await session.info(path)
            if not isinstance(found := _describe(shard.url, info), Shard):
                raise IsADirectoryError
            _check(shard, info)
            shard = found
            end = min((n for n in (stop, shard.size) if n is not None), default=None)
            # Without a size, an async file system has no way to give part of a file.
            at_once = shard.size is None and isinstance(session, AsyncSession)
            while end is None or start < end:
                count = _CHUNK if end is None else min(_CHUNK, end - start)
                chunk = await session.read(path, start, None if at_once else count)
                _check(shard, await session.info(path))
                if at_once:
                    yield chunk[start:stop]
                    return
                if not chunk and shard.size is None:
                    return
                if not chunk:
                    raise cut_short(shard.url)
                if len(chunk) > count:
                    raise RangeIgnoredError("the file system ignores ranges", url=shard.url)
                start += len(chunk)
                yield chunk

    async def aclose(self) -> None:
        self._closed = True
        async with AsyncExitStack() as stack:
            while self._idle:
                for session in self._idle.popitem()[1]:
                    session.abandon()
            while self._shared:
                stack.push_async_callback(self._shared.popitem()[1].aclose)

    async def _list(self, folder: str, prefix: str) -> list[tuple[Shard | Directory, bool]]:
        """The entries of one folder, each with whether it is a link."""
        entries: list[tuple[Shard | Directory, bool]] = []
        try:
            async with self._session(folder) as (session, path):
                # Each file system has a way of its own to list what is no folder.
                if (await session.info(path))["type"] != "directory":
                    return []
                infos = await session.ls(path)
        except NotFoundError:
            return []
        for info in infos:
            name = info["name"].rstrip("/").rpartition("/")[2]
            if info["name"].strip("/") == path.strip("/") or not name.startswith(prefix):
                continue
            if info["type"] in ("file", "directory") and not info.get("islink"):
                entries.append((_describe(folder + name, info), False))
                continue
            try:
                entries.append((await self.stat(folder + name), True))
            except NotFoundError:  # A broken link stays in the listing, and fails its reader.
                entries.append((Shard(folder + name), True))
        return entries

    @asynccontextmanager
    async def _session(self, url: str) -> AsyncIterator[tuple[Session, str]]:
        """A session for this URL, and its path there. What fails inside is classified."""
        try:
            options, path = self._locate(url)
            key, make = repr(options), partial(self._make, url, options)
            if self._kind.async_impl:
                if key not in self._shared:
                    self._shared[key] = AsyncSession(make(asynchronous=True))
                yield self._shared[key], path
                return
            idle = self._idle.setdefault(key, [])
            logins = self._logins.setdefault(key, threading.Semaphore(_SESSIONS))
            session, reusable = idle.pop() if idle else SyncSession(make, logins), False
            try:
                yield session, path
                await session.close_file()
                reusable = True
            except FileNotFoundError:  # Looking for indexes meets many, and a login is slow.
                await session.close_file()
                reusable = True
                raise
            finally:
                if reusable and not self._closed and len(idle) < _SESSIONS:
                    idle.append(session)
                else:
                    session.abandon()
        except Exception as error:
            ours = error if isinstance(error, AioshardError) else failure(error, url)
            try:
                raise ours from None
            finally:
                ours.__context__ = None  # `from None` only hides it, and it may hold a password.

    def _locate(self, url: str) -> tuple[dict[str, Any], str]:
        """fsspec sees only the start of the URL, since it would cut a name at `?`."""
        scheme, _, rest = url.partition("://")
        host, slash, key = rest.partition("/")
        origin = f"{scheme.lower()}://{host}{slash}"
        try:
            options, root = (
                self._kind._get_kwargs_from_urls(origin),
                self._kind._strip_protocol(origin),
            )
        except ValueError as error:
            raise misconfigured(error, url) from None
        key = key.rstrip("/")
        return options, f"{root.rstrip('/')}/{key}" if root and key else root or key

    def _make(self, url: str, options: dict[str, Any], **more: Any) -> Any:
        # A cached instance would be shared with other clients, other threads and forked children.
        options = self._options | options | more | {"skip_instance_cache": True}
        try:
            return self._kind(**options)
        except (TypeError, ValueError, ImportError) as error:
            if isinstance(error, OSError):
                raise
            raise misconfigured(error, url) from None


def _describe(url: str, info: Info) -> Shard | Directory:
    if info["type"] == "directory":
        return Directory(url.removesuffix("/") + "/")
    size = info.get("size")
    return Shard(url, size=size, version=_version(info, _VERSIONS), seekable=size is not None)


def _version(info: Info, names: Sequence[str]) -> str | None:
    """The version, with its field's name, since a listing and `info` may give different fields."""
    for name in names:
        if (value := info.get(name)) is not None:
            return f"{name}:{value.timestamp() if isinstance(value, datetime) else value}"
    return None


def _check(shard: Shard, info: Info) -> None:
    names = [shard.version.partition(":")[0]] if shard.version else _VERSIONS
    check_unchanged(shard, size=info.get("size"), version=_version(info, names))
