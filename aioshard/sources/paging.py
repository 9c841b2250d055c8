"""Listings that come a page at a time."""

from collections.abc import AsyncGenerator

from aioshard.arguments import MIB
from aioshard.protocols import PagedSource
from aioshard.shard import Directory, Shard
from aioshard.sources.wire.replies import malformed

# Bytes of one page. Azure's 5,000 names with the most metadata that it allows take about 50 MB.
MAX_PAGE = 64 * MIB


async def scan_pages(
    source: PagedSource, directory: str, prefix: str, recursive: bool
) -> AsyncGenerator[list[Shard | Directory], None]:
    """`AsyncSource.scan`, for a source that has `list_page`."""
    token, seen = None, set()
    while True:
        page, token = await source.list_page(
            directory, prefix=prefix, recursive=recursive, token=token
        )
        if token in seen:
            raise malformed("a listing that goes round in a circle", directory)
        yield list(page)
        if token is None:
            return
        seen.add(token)
