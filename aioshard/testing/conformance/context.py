"""The context of one check: its own folder, and calls that are recorded for the report."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Collection
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from typing import Any, cast
from urllib.parse import quote

from aioshard.protocols import Abilities, AsyncSource, ExtendedSource
from aioshard.shard import Directory, Shard
from aioshard.sources.registry import abilities_of
from aioshard.urls import is_web, redact


class CheckFailed(Exception):
    """What the latest call did wrong."""


class PassedOver(Exception):
    """Why a check does not apply."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise CheckFailed(otherwise)


async def must_raise(wanted: type[Exception], call: Awaitable[object]) -> None:
    try:
        await call
    except wanted:
        return
    except Exception as error:
        raise CheckFailed(f"raised {error!r}, not aioshard.{wanted.__name__}") from error
    raise CheckFailed(f"did not raise aioshard.{wanted.__name__}")


@dataclass(slots=True)
class CheckContext:
    source_for: Callable[[str], AsyncSource]
    root: str
    folder: str
    store: Callable[[str, bytes], object]
    cannot: Collection[str]
    forbidden: str | None
    many: int
    light: bool
    call: str = ""

    @property
    def source(self) -> ExtendedSource:
        return cast(ExtendedSource, self.source_for(self.url()))

    @property
    def abilities(self) -> Abilities:
        return abilities_of(self.source)

    def needs(self, ability: str) -> None:
        if ability in self.cannot:
            raise PassedOver(f"the store cannot {ability}")

    def url(self, key: str = "") -> str:
        return f"{self.root}{self.folder}/{quote(key) if is_web(self.root) else key}"

    async def put(self, key: str, data: bytes) -> str:
        self.call = f"put({key!r})"
        # On a thread, since the store may be served by this very loop.
        result = await asyncio.to_thread(self.store, f"{self.folder}/{key}", data)
        if inspect.isawaitable(result):
            await result
        return self.url(key)

    async def stat(self, url: str) -> Shard | Directory:
        self.call = f"stat({self._short(url)})"
        return await self.source_for(url).stat(url)

    async def shard(self, url: str, size: int) -> Shard:
        return self.described(await self.stat(url), url, size)

    def described(self, entry: object, url: str, size: int) -> Shard:
        if not isinstance(entry, Shard) or entry.url != url:
            raise CheckFailed(f"gave {entry!r} for {self._short(url)}")
        sizes = (size, None) if "seek" in self.cannot else (size,)
        require(entry.size in sizes, f"gave {entry!r} for a file of {size} bytes")
        return entry

    async def read(self, shard: Shard, start: int = 0, stop: int | None = None) -> bytes:
        self.call = f"read({self._short(shard.url)}, {start}, {stop})"
        async with aclosing(self.source_for(shard.url).read(shard, start, stop)) as chunks:
            return b"".join([chunk async for chunk in chunks])

    async def reads(
        self, shard: Shard, data: bytes, start: int = 0, stop: int | None = None
    ) -> None:
        given, wanted = await self.read(shard, start, stop), data[start:stop]
        require(len(given) == len(wanted), f"gave {len(given)} bytes, not {len(wanted)}")
        require(given == wanted, "gave the wrong bytes")

    async def pages(
        self, folder: str, prefix: str, recursive: bool
    ) -> list[list[Shard | Directory]]:
        url = self.url(folder)
        self.call = f"scan({self._short(url)}, prefix={prefix!r}, recursive={recursive})"
        scan = self.source_for(url).scan(url, prefix=prefix, recursive=recursive)
        async with aclosing(scan):
            return [list(page) async for page in scan]

    async def by_token(self, **start: Any) -> list[list[Shard | Directory]]:
        """The pages of `list_page`. Each is asked for twice, as it would be after a failure."""
        ask = partial(self.source.list_page, self.url(), prefix="", recursive=True)
        pages: dict[str | None, list[Shard | Directory]] = {}
        token = None
        while token not in pages:
            self.call = f"list_page for page {len(pages) + 1}"
            await ask(token=token, **start)
            page, following = await ask(token=token, **start)
            pages[token], token, start = list(page), following, {}
        require(token is None, "gave a token that it had given before")
        return list(pages.values())

    def listed(self, pages: list[list[Shard | Directory]], keys: Collection[str]) -> list[Shard]:
        """Require that the pages hold exactly these keys, and give the shards among them."""
        entries = [entry for page in pages for entry in page]
        found = [e.url if isinstance(e, Shard) else e.url.removesuffix("/") + "/" for e in entries]
        wanted = set(map(self.url, keys))
        for wrong, verb in (wanted - set(found), "left out"), (set(found) - wanted, "also gave"):
            require(not wrong, f"{verb} {', '.join(map(self._short, sorted(wrong)[:3]))}")
        require(len(found) == len(wanted), "gave an entry twice")
        return [entry for entry in entries if isinstance(entry, Shard)]

    def _short(self, url: str) -> str:
        return repr(redact(url.removeprefix(self.root)))
