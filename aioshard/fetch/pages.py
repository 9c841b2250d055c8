"""Following a listing's tokens from page to page, and noticing when they lead nowhere."""

from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

from aioshard.errors import UnavailableError
from aioshard.fetch.requests import Request
from aioshard.shard import Directory, Shard

# S3 gives empty pages while it passes over deleted keys, but takes its time over each.
_MOST_EMPTY = 10_000
_ATTEMPTS_AT_A_GUESS = 2

Page = Iterable[Shard | Directory]


class After(str):
    """A URL that takes the place of a token: the page starts after it."""


class Reached(NamedTuple):
    """The last page that was read, and the token for the next. `names` has its folders too."""

    urls: list[str]
    names: list[str]
    token: str | None


class GuessRefusedError(Exception):
    """Some stores refuse to start after a name with a 501, or by hanging up."""


class Pages:
    """One run of pages, each of which the one before leads to."""

    def __init__(
        self,
        directory: str,
        request: Callable[[str], Request],
        list_page: Callable[[str | None], Awaitable[tuple[Page, str | None]]],
        collect: Callable[[Page], Awaitable[list[Shard | Directory]]],
    ) -> None:
        self._directory = directory
        self._request = request
        self._list_page = list_page
        self._collect = collect
        self._tokens: set[str] = set()
        self._spans: set[tuple[str, str]] = set()
        self._empty = self._repeated = 0
        self._progress_at: float | None = None

    async def read(self, token: str | None) -> Reached:
        request, failures = self._request(self._directory), 0

        async def attempt() -> tuple[Page, str | None]:
            nonlocal failures
            try:
                page, following = await self._list_page(token)
            except UnavailableError as error:
                failures += not error.throttled
                if isinstance(token, After) and failures >= _ATTEMPTS_AT_A_GUESS:
                    raise GuessRefusedError from error
                raise
            if following in self._tokens:
                raise UnavailableError("the listing goes round in a circle", url=self._directory)
            return page, following

        page, following = await request.run(attempt)
        entries = await self._collect(page)
        if following is not None:
            self._tokens.add(following)
            self._check_progress(entries, request)
        shards = [entry.url for entry in entries if isinstance(entry, Shard)]
        return Reached(shards, [entry.url for entry in entries], following)

    def _check_progress(self, entries: list[Shard | Directory], request: Request) -> None:
        """A new token proves nothing: many stores never give the same one twice."""
        retry, now = request.store.retry, request.store.clock.now()
        if not entries:
            self._empty += 1
        elif (span := (entries[0].url, entries[-1].url)) in self._spans:
            self._repeated += 1
        else:
            self._spans.add(span)
            self._empty, self._repeated, self._progress_at = 0, 0, now
        if self._progress_at is None:
            self._progress_at = now
        # Enough repeats for a store that once goes back to its first page.
        if (
            self._repeated >= retry.attempts + len(self._spans)
            or self._empty > _MOST_EMPTY
            or now - self._progress_at > retry.give_up_after
        ):
            raise UnavailableError(
                f"the listing gets no further: {self._empty + self._repeated} pages in a row "
                "had no new name. Check the store, or name a narrower folder",
                url=self._directory,
            )
