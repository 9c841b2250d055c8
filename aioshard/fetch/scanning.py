"""Listing a folder with retries: by page where the source can, and several pages at once."""

from collections.abc import Callable
from contextlib import aclosing
from typing import NamedTuple

from aioshard.errors import AioshardError
from aioshard.fetch.guessing import page_ends
from aioshard.fetch.pages import After, GuessRefusedError, Page, Pages, Reached
from aioshard.fetch.requests import Request, Store
from aioshard.runtime.tasks import gather
from aioshard.runtime.timeslice import Timeslice
from aioshard.shard import Directory, Shard

_FULL_PAGE = 1000  # Entries. S3 gives no more; a store that gives fewer is not guessed at.
_FIRST_GUESSES = 2  # Past the end, a guess costs a request. So they start few, and multiply.
_MOST_GUESSES = 32


class _Stretch(NamedTuple):
    """The first name of some pages, and the last of those pages."""

    first: str | None
    reached: Reached


class Scan:
    def __init__(
        self,
        store: Store,
        request: Callable[[str], Request],
        directory: str,
        prefix: str,
        recursive: bool,
    ) -> None:
        self._store = store
        self._request = request
        self._directory = directory
        self._prefix = prefix
        self._recursive = recursive
        self._found: dict[tuple[type, str], Shard | Directory] = {}
        self._timeslice = Timeslice()

    async def run(self) -> list[Shard | Directory]:
        """Every entry once, in no order."""
        await (self._by_page() if self._store.abilities.pages else self._at_once())
        return list(self._found.values())

    async def _by_page(self) -> None:
        guesses = _FIRST_GUESSES if self._store.abilities.start_after else 0
        pages, within = self._pages(), self._directory + self._prefix
        reached = await pages.read(None)
        while reached.token is not None:
            urls = reached.urls
            is_plain = guesses and len(urls) >= _FULL_PAGE and urls == sorted(urls)
            ends = page_ends(urls, guesses) if is_plain else []
            if ends := [end for end in ends if end.startswith(within)]:
                reached, went_well = await self._pages_at_once(reached.token, ends)
                guesses = min(_MOST_GUESSES, 3 * guesses) if went_well else 0
            else:
                reached = await pages.read(reached.token)

    async def _pages_at_once(self, token: str, ends: list[str]) -> tuple[Reached, bool]:
        """Each stretch is read until it meets the next, so a wrong guess only costs time."""
        starts = [token, *map(After, ends)]
        untils = [*ends, ""]
        stretches = await gather(
            *(self._stretch(*each) for each in zip(starts, untils, strict=True))
        )
        reached = Reached([], [], token)
        for start, stretch in zip(starts, stretches, strict=True):
            # What the one before saw beyond the guess must be what this one began with.
            beyond = min((name for name in reached.names if name > start), default=None)
            if stretch is None or beyond not in (None, stretch.first):
                return reached, False
            if (reached := stretch.reached).token is None:
                break
        return reached, True

    async def _stretch(self, start: str, until: str) -> _Stretch | None:
        """`None` if the store will not start after a name."""
        pages = self._pages()
        try:
            reached = await pages.read(start)
        except (AioshardError, GuessRefusedError):
            if not isinstance(start, After):
                raise
            return None
        while not reached.names and reached.token is not None:
            reached = await pages.read(reached.token)
        first = min(reached.names, default=None)
        if isinstance(start, After) and first is not None and first <= start:
            return None
        while reached.token is not None and max(reached.names, default="") < until:
            reached = await pages.read(reached.token)
        return _Stretch(first, reached)

    def _pages(self) -> Pages:
        return Pages(self._directory, self._request, self._list_page, self._collect_in_turn)

    async def _list_page(self, token: str | None) -> tuple[Page, str | None]:
        token, start = (None, {"start_after": token}) if isinstance(token, After) else (token, {})
        return await self._store.source.list_page(
            self._directory, prefix=self._prefix, recursive=self._recursive, token=token, **start
        )

    async def _collect_in_turn(self, page: Page) -> list[Shard | Directory]:
        await self._timeslice.yield_if_due()
        self._collect(entries := list(page))
        return entries

    async def _at_once(self) -> None:
        request, found = self._request(self._directory), self._found
        source, most = self._store.source, 0

        async def attempt() -> None:
            nonlocal most
            found.clear()
            pages = source.scan(self._directory, prefix=self._prefix, recursive=self._recursive)
            async with aclosing(pages):
                async for page in pages:
                    self._collect(page)
                    request.heard(0, progress=len(found) > most)
                    most = max(most, len(found))

        await request.run(attempt)

    def _collect(self, page: Page) -> None:
        for entry in page:
            self._found[type(entry), entry.url] = entry
