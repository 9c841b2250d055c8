"""Resolving a string: as a literal name if that exists, or else as a list of patterns."""

import re
from collections.abc import Sequence

from aioshard.errors import AioshardError, UnavailableError
from aioshard.resolve.expansion import expand_pattern
from aioshard.resolve.listing import Lister
from aioshard.resolve.names import Found, as_list, as_written, look_up
from aioshard.resolve.places import STDIN, Places
from aioshard.resolve.signed import SignedFetcher, shared_query
from aioshard.runtime.tasks import Tasks, gather, map_bounded
from aioshard.shard import Directory, Shard
from aioshard.specs.lists import split_list
from aioshard.specs.numbered import numbered_set
from aioshard.specs.origins import is_local, split_origin
from aioshard.specs.patterns import is_plain, list_items
from aioshard.urls import split_query

# A path component with list or brace syntax. Listing its expansions would never find it.
_SPLIT_COMPONENT = re.compile(r"(?<![^/])[^/]*?(?:[,{}]|::)[^/]*")

# In bytes. Stores refuse longer names, each in its own way, so a long list is not asked for.
_LONGEST_KEY = 1024
_LONGEST_FILE_NAME = 255


class Strings:
    def __init__(self, lister: Lister, places: Places) -> None:
        self._lister = lister
        self._places = places

    async def resolve(self, texts: Sequence[str]) -> list[Found]:
        """What each string means. Plain names are looked up together."""
        found: dict[str, Found] = {STDIN: Shard(STDIN, seekable=False)}
        urls: dict[str, str] = {}
        patterns: dict[str, None] = {}
        signed: dict[str, list[str]] = {}
        for text in texts:
            if "?" in text and (query := shared_query(self._lister.fetcher, text)):
                signed.setdefault(query, []).append(text)
            elif not is_plain(text):
                patterns[text] = None
            elif text != STDIN:
                urls[text] = self._places.url(text)
            await self._lister.timeslice.yield_if_due()
        named, matched, *opened = await gather(
            look_up(self._lister, list(urls.values())),
            map_bounded(self._read, patterns),
            *(self._resolve_signed(query, group) for query, group in signed.items()),
        )
        for group, answers in zip(signed.values(), opened, strict=True):
            found.update(zip(group, answers, strict=True))
        found.update(zip(urls, named, strict=True))
        found.update(zip(patterns, matched, strict=True))
        self._lister.named.update(each.url for each in found.values() if isinstance(each, Shard))
        return [found[text] for text in texts]

    async def _resolve_signed(self, query: str, texts: list[str]) -> list[Found]:
        fetcher = SignedFetcher(self._lister.fetcher, query)
        lister = Lister(fetcher, missing_ok=self._lister.missing_ok)
        strings = Strings(lister, self._places)
        signed: list[Found] = []
        for found in await strings.resolve([text.removesuffix(query) for text in texts]):
            shards = []
            for shard in as_list(found):
                shards.append(fetcher.sign(shard))
                await self._lister.timeslice.yield_if_due()
            signed.append(shards[0] if isinstance(found, Shard) else shards)
        self._lister.folders |= lister.folders
        self._lister.named.update(map(fetcher.signed_url, lister.named))
        return signed

    async def _read(self, text: str, root: str = "") -> Found:
        """`root` is a folder that `text` continues, and that is known to exist as written."""
        # Several URLs are never one name, and asking would send one host the signature for another.
        if len(urls := split_list(text, only_before_urls=True)) > 1 and all(urls):
            return await self._join(urls, root)
        tasks = Tasks()
        try:
            # It is usually a pattern, so a remote store is asked both ways at once.
            early = None if is_local(root + text) else tasks.spawn(self._as_pattern(text, root))
            written = await self._written_part(text, root)
            if written == 0:
                return await (early or self._as_pattern(text, root))
        finally:
            await tasks.aclose()
        if isinstance(written, Shard):
            self._lister.named.add(written.url)
            return written
        folder = self._places.url(text[:written] + "/", root)
        if rest := text[written + 1 :]:
            return await self._read(rest, folder)
        return await self._lister.contents(folder) or []

    async def _written_part(self, text: str, root: str) -> Shard | int:
        """The shard with this literal name, or the length of the start that is a literal folder."""
        address = split_query(text)[0] if not is_local(root + text) else text
        origin = "" if root else split_origin(address)[0]
        if re.search("[,{}]", origin.rpartition("@")[2]):
            return 0
        if component := _SPLIT_COMPONENT.search(address, len(origin)):
            end = component.end()
        elif numbered_set(root + address):
            end = len(address)
        else:
            return 0  # The listing of a glob shows its literal name too.
        whole, start = self._places.url(text, root), self._places.url(address[:end], root)
        if _is_too_long(start):
            return 0
        try:
            match await self._ask(start, whole):
                case Shard() as shard if end == len(address) or shard.url == whole:
                    return shard
                case Directory():
                    return end
        except UnavailableError:
            raise
        except AioshardError:
            pass  # Stores reject odd names in many ways. Treat it as a pattern.
        return 0

    async def _ask(self, start: str, whole: str) -> Shard | Directory | None:
        """Describe `start`; or else `whole` as a shard, where folders cannot be seen."""
        try:
            if self._lister.can_list(whole):
                return await as_written(self._lister, start)
        except PermissionError:
            pass
        try:
            entry = await self._lister.fetcher.stat(whole)
        except (FileNotFoundError, PermissionError):
            return None
        return entry if isinstance(entry, Shard) else None

    async def _as_pattern(self, text: str, root: str) -> Found:
        if len(items := list_items(text)) > 1:
            return await self._join(items, root)
        shards = await expand_pattern(self._lister, self._places, text, root)
        if len(shards) == 1 and shards[0].url == self._places.url(text, root):
            return shards[0]
        return shards

    async def _join(self, items: list[str], root: str) -> list[Shard]:
        if root:
            found = [await self._read(items[0], root), *await self.resolve(items[1:])]
        else:
            found = await self.resolve(items)
        shards: dict[str, Shard] = {}
        for group in found:
            for shard in as_list(group):
                shards.setdefault(shard.url, shard)
                await self._lister.timeslice.yield_if_due()
        return list(shards.values())


def _is_too_long(url: str) -> bool:
    name = split_origin(url)[1].encode(errors="replace")
    if is_local(url):
        return any(len(component) > _LONGEST_FILE_NAME for component in name.split(b"/"))
    return len(name) > _LONGEST_KEY
