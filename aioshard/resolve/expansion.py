"""The shards of one pattern: its braces and numbers in order, and each glob sorted."""

from collections import Counter

from aioshard.errors import SpecError
from aioshard.resolve.listing import Lister, renamed
from aioshard.resolve.names import as_list, look_up, not_found
from aioshard.resolve.places import Places
from aioshard.resolve.wildcards import Search, run_searches
from aioshard.runtime.tasks import gather
from aioshard.shard import Shard
from aioshard.specs.globs import has_wildcard
from aioshard.specs.numbered import NumberedSet, parse_name
from aioshard.specs.origins import folder_of, split_origin
from aioshard.specs.patterns import takes_wildcards, terms
from aioshard.urls import split_query


async def expand_pattern(lister: Lister, places: Places, pattern: str, root: str) -> list[Shard]:
    address, query = split_query(pattern)
    alternatives = []
    for term in terms(address):  # All are counted before any set is spelled out.
        alternatives.append(term)
        await lister.timeslice.yield_if_due()
    wanted: list[str | Search] = []
    for term in alternatives:
        wanted += await _expand_term(lister, places, term, query, root)

    urls = [item for item in wanted if isinstance(item, str)]
    searches = [item for item in wanted if isinstance(item, Search)]
    named, _ = await gather(look_up(lister, urls, pattern=True), run_searches(lister, searches))
    if not lister.missing_ok:
        _check_matches(searches)

    before_braces = None
    if "{" in address and alternatives != [address]:
        folder = folder_of(address.partition("{")[0])
        before_braces = places.url(folder, root) if folder or root else places.url(".")
    shards: dict[str, Shard] = {}
    results = iter(named or ())
    for item in wanted:
        if isinstance(item, Search):
            group, base = item.shards, folder_of(item.lead)
        else:
            found = next(results)
            group = as_list(found)
            if isinstance(found, Shard):
                lister.named.add(found.url)
            base = folder_of(item.removesuffix(query)) if isinstance(found, Shard) else item
            base = base if base.endswith("/") else base + "/"
        if before_braces is not None and base.startswith(before_braces):
            base = before_braces
        for shard in group:
            name = shard.url.removesuffix(query)[len(base) :]
            shards.setdefault(shard.url, renamed(shard, name))
            await lister.timeslice.yield_if_due()
    return list(shards.values())


async def _expand_term(
    lister: Lister, places: Places, term: str | NumberedSet, query: str, root: str
) -> list[str] | list[Search]:
    """The literal URLs that a term stands for, or else its glob."""
    await lister.timeslice.yield_if_due()
    # The `@` keeps a base such as `.` from being taken for a folder.
    start, rest = places.anchor(term if isinstance(term, str) else term.base + "@", root)
    numbered = None if isinstance(term, str) else NumberedSet(rest[:-1], term.count, term.suffix)
    if "*" in split_origin(start)[0].rpartition("@")[2]:
        raise SpecError("a wildcard cannot match buckets or hosts; use braces", url=start + rest)
    wild = has_wildcard(rest + numbered.suffix if numbered else rest)
    if wild and takes_wildcards(start) and lister.can_list(start + rest + query):
        glob = numbered.glob() if numbered else rest
        return [Search(start, glob + query, numbered=numbered is not None)]
    urls = []
    for name in numbered.names() if numbered else [rest]:
        urls.append(start + name + query)
        await lister.timeslice.yield_if_due()
    return urls


def _check_matches(searches: list[Search]) -> None:
    """`{train,test}/*` needs a match in each folder; `*.{gz,zst}` needs just one."""
    matched = {search.lead for search in searches if search.shards or search.read_folder}
    for search in searches:
        if search.lead not in matched:
            raise search.no_match()
        if search.numbered:
            _check_complete(search.shards)


def _check_complete(shards: list[Shard]) -> None:
    """Each numbered set that a glob has found must be whole."""
    members = (parse_name(shard.url) for shard in shards)
    sizes = Counter(NumberedSet(base, count, suffix) for base, _, count, suffix in members)
    for numbered, size in sizes.items():
        if size < numbered.count:
            present = {shard.url for shard in shards}
            raise not_found([url for url in numbered.names() if url not in present], numbered.count)
