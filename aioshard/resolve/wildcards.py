"""Matching globs by listing: level by level, and all the globs of one pattern together."""

from dataclasses import dataclass, field
from itertools import accumulate

from aioshard.errors import NotFoundError
from aioshard.resolve.listing import Lister, Listing, common_prefix, refuse_table
from aioshard.runtime.tasks import map_bounded
from aioshard.shard import Shard
from aioshard.specs.globs import ANY_DEPTH, Glob, component_matcher, has_wildcard, literal_prefix
from aioshard.specs.ignored import table_at
from aioshard.specs.origins import folder_of


@dataclass(slots=True, repr=False)
class Search:
    """One glob, and what it has matched."""

    root: str
    pattern: str
    numbered: bool = False  # Whether it stands for a `base@N`.
    # The start of the URL that proved literal: all before the first wildcard that acts as one.
    lead: str = ""
    shards: list[Shard] = field(default_factory=list)
    # Whether a folder matched and was read, even if empty; and whether one matched but was skipped.
    read_folder: bool = False
    passed_folder: bool = False

    def no_match(self) -> NotFoundError:
        advice = "to read the folders that match, end it with '/'"
        return NotFoundError(
            f"no file matches; {advice if self.passed_folder else 'check the pattern'}",
            url=self.root + self.pattern,
        )


@dataclass(frozen=True, slots=True, repr=False)
class _Step:
    """The rest of a glob, in one folder. `leading` means that no wildcard has matched yet."""

    search: Search
    folder: str
    rest: str
    leading: bool

    @property
    def component(self) -> str:
        return self.rest.partition("/")[0]

    @property
    def start(self) -> str:
        return self.folder + literal_prefix(self.component)


def _step(search: Search, folder: str, rest: str, *, leading: bool) -> _Step:
    """Literal folders need no listing, so the step begins below them."""
    literal = folder_of(literal_prefix(rest))
    step = _Step(search, folder + literal, rest[len(literal) :], leading)
    if leading:
        search.lead = step.start
    return step


async def run_searches(lister: Lister, searches: list[Search]) -> None:
    """Fill in each search's `shards`, sorted by URL."""
    steps = [_step(search, search.root, search.pattern, leading=True) for search in searches]
    try:
        while steps:
            listings = await _list(lister, steps)
            steps = [
                following
                for step in steps
                for following in await _advance(lister, step, listings[step.folder])
            ]
    except PermissionError as refusal:
        await _take_as_written(lister, searches, refusal)
    for search in searches:
        search.shards.sort(key=lambda shard: shard.url)


async def _take_as_written(lister: Lister, searches: list[Search], refusal: Exception) -> None:
    """When listing is refused, try each glob as a literal name, such as `why?.txt`."""

    async def ask(search: Search) -> None:
        try:
            entry = await lister.fetcher.stat(search.root + search.pattern)
        except (FileNotFoundError, PermissionError):
            raise refusal from None
        if not isinstance(entry, Shard):
            raise refusal
        search.lead, search.shards = entry.url, [entry]
        lister.named.add(entry.url)

    await map_bounded(ask, searches)


async def _list(lister: Lister, steps: list[_Step]) -> dict[str, Listing]:
    by_folder: dict[str, list[str]] = {}
    deep: set[str] = set()
    for step in steps:
        by_folder.setdefault(step.folder, []).append(step.start)
        if step.component in (ANY_DEPTH, ""):
            deep.add(step.folder)
        await lister.timeslice.yield_if_due()
    starts = {folder: common_prefix(group) for folder, group in by_folder.items()}
    listings = await lister.scan_together(starts)

    async def scan(folder: str) -> None:
        listings[folder] = await lister.scan(starts[folder], recursive=folder in deep)

    await map_bounded(scan, [folder for folder in starts if folder not in listings])
    return listings


async def _advance(lister: Lister, step: _Step, listing: Listing) -> list[_Step]:
    """Collect the matches in a listing, and give the steps that need another listing."""
    search = step.search
    await lister.timeslice.yield_if_due()
    while step.leading and has_wildcard(step.component):
        written = step.folder + step.component
        if step.component == step.rest and (shard := listing.shard(written)):
            search.lead, search.shards = written, [shard]
            lister.named.add(written)
            return []
        if not listing.has_folder(written + "/"):
            break
        step = _step(search, written + "/", step.rest.partition("/")[2], leading=True)
        if not listing.recursive:
            return [step]
    if not step.rest:
        shards = await lister.contents(step.folder, listing)
        search.read_folder |= shards is not None
        search.shards += shards or []
        return []
    if step.leading and not has_wildcard(step.rest) and not listing.shard(step.start):
        return [_step(search, step.start + "/", "", leading=True)]  # A plain name of a folder.
    if listing.recursive:
        await _match_paths(lister, step, listing)
        return []
    return await _match_names(lister, step, listing)


async def _match_paths(lister: Lister, step: _Step, listing: Listing) -> None:
    whole_folders = step.rest.endswith("/") or step.rest.rpartition("/")[2] == ANY_DEPTH
    glob = Glob(step.rest + ANY_DEPTH if step.rest.endswith("/") else step.rest)
    of_folders, last = Glob(step.rest), None
    for url in listing.starting(step.start):
        path = url[len(step.folder) :]
        if whole_folders and (table := table_at(path)) and glob.enters(table[1]):
            refuse_table(step.folder, path)
        if glob.matches(path) and (shard := listing.shard(url)):
            step.search.shards.append(shard)
            if not step.rest.endswith("/"):
                lister.named.add(url)
            elif folder_of(path) != last:
                last = folder_of(path)
                above = accumulate((f"{name}/" for name in last.split("/")[:-1]), initial="")
                lister.folders.add(step.folder + next(filter(of_folders.enters, above)))
        await lister.timeslice.yield_if_due()


async def _match_names(lister: Lister, step: _Step, listing: Listing) -> list[_Step]:
    component, descends, rest = step.rest.partition("/")
    matches = component_matcher(component, file=not descends)
    steps = []
    for url in listing.starting(step.start):
        if matches(url[len(step.folder) :].removesuffix("/")):
            if not url.endswith("/"):
                if not descends and (shard := listing.shard(url)):
                    step.search.shards.append(shard)
                    lister.named.add(url)
            elif descends:
                steps.append(_step(step.search, url, rest, leading=False))
            else:
                step.search.passed_folder = True
        await lister.timeslice.yield_if_due()
    return steps
