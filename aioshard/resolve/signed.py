"""URLs whose query grants access to a whole container, as Azure's SAS does.

Such a spec is resolved without its query, which is added to each request and to the final shards.
"""

from dataclasses import replace

from aioshard.fetch import Fetcher
from aioshard.shard import Directory, Shard
from aioshard.specs.lists import split_list
from aioshard.specs.origins import is_local
from aioshard.urls import split_query


def shared_query(fetcher: Fetcher, text: str) -> str:
    """The query of a spec that is one URL, if its store can list with it; otherwise empty."""
    query = split_query(text)[1]
    if not query or is_local(text) or len(split_list(text, only_before_urls=True)) > 1:
        return ""
    store = fetcher.stores.of(text)
    return query if store.abilities.signed_listing and store.source.can_list_with(query) else ""


class SignedFetcher(Fetcher):
    def __init__(self, fetcher: Fetcher, query: str) -> None:
        super().__init__(fetcher.stores, fetcher.budget, fetcher.counters)
        self._query = query

    async def stat(self, url: str) -> Shard | Directory:
        return replace(await super().stat(self.signed_url(url)), url=url)

    async def scan(
        self, directory: str, *, prefix: str, recursive: bool
    ) -> list[Shard | Directory]:
        return await super().scan(self.signed_url(directory), prefix=prefix, recursive=recursive)

    def sign(self, shard: Shard) -> Shard:
        return replace(shard, url=self.signed_url(shard.url))

    def signed_url(self, url: str) -> str:
        return url if is_local(url) else url + self._query  # A list may go on with local names.
