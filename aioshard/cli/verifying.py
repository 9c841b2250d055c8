"""Reading a whole data set for what is wrong with it. No shard's fault hides another's."""

from array import array
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import aioshard
from aioshard import AccessError, AioshardError, ClientOptions, NotFoundError, Shard, SpecError
from aioshard.formats.registry import format_named
from aioshard.index.checking import check_all, find_all
from aioshard.index.sidecars import Finder
from aioshard.sync.portal import Portal
from aioshard.table.opening import framing_of
from aioshard.urls import redact

_BATCH = 1024
# Look-ups of names, or checks of indexes, that wait for the store together.
_AT_ONCE = 16


@dataclass(slots=True)
class Verdict:
    """`records` counts those before any fault. A problem has its index's URL, if it is in one."""

    url: str
    records: int = 0
    indexes: int = 0
    problems: list[tuple[AioshardError, str | None]] = field(default_factory=list)


def verdicts(
    specs: list[str], options: ClientOptions, format: str, compression: str, progress: bool
) -> Iterator[Verdict]:
    """One for each shard: first for those that cannot be listed, then in reading order."""
    # The pool closes last, once the work that its threads wait for has been cancelled.
    with (
        ThreadPoolExecutor(_AT_ONCE) as pool,
        aioshard.sync.Client(**options) as client,
        closing(Portal(options)) as portal,
    ):
        shards, missing = _list(client, pool, specs)
        yield from missing
        resources = portal.resources
        indexes = portal.run(lambda: find_all(resources.fetcher(Finder), shards))

        async def with_indexes(shard: Shard, verdict: Verdict, starts: "array[int]") -> Verdict:
            if shard.url in indexes and not verdict.problems:
                finder = resources.fetcher(Finder)
                await _check_indexes(finder, shard, format, indexes[shard.url], starts, verdict)
            return verdict

        open_ = partial(client.open, format=format, compression=compression, progress=progress)
        pending: deque[Future[Verdict]] = deque()
        for read in _read(open_, shards, with_offsets=bool(indexes)):
            pending.append(pool.submit(portal.run, partial(with_indexes, *read)))
            while pending and (pending[0].done() or len(pending) >= _AT_ONCE):
                yield pending.popleft().result()
        yield from map(Future.result, pending)


def _list(
    client: aioshard.sync.Client, pool: ThreadPoolExecutor, specs: list[str]
) -> tuple[list[Shard], list[Verdict]]:
    def look_up(spec: str | list[str]) -> list[Shard] | AioshardError:
        try:
            return client.ls(spec)
        except (NotFoundError, AccessError) as error:
            return error

    if isinstance(whole := look_up(specs), list):
        return whole, []
    # A listing names only the first that it lacks.
    names = list(dict.fromkeys(name for spec in specs for name in aioshard.specs.expand(spec)))
    shards: dict[str, Shard] = {}
    missing = []
    for name, found in zip(names, pool.map(look_up, names), strict=True):
        if isinstance(found, list):
            shards |= {shard.url: shard for shard in found}
        else:
            missing.append(Verdict(found.url or redact(name), problems=[(found, None)]))
    return list(shards.values()), missing


def _read(
    open_: Callable[..., aioshard.sync.Reader[Any]], shards: list[Shard], *, with_offsets: bool
) -> Iterator[tuple[Shard, Verdict, "array[int]"]]:
    left = deque(shards)
    while left:
        try:
            with open_(list(left), positions=with_offsets) as reader:
                for shard, records in reader.by_shard():
                    left.popleft()
                    verdict, starts = Verdict(redact(shard.url)), array("Q")
                    try:
                        for batch in records.batches(_BATCH):
                            verdict.records += len(batch)
                            if with_offsets and reader.schema is None:
                                starts.extend([position.offset for position, _ in batch])
                    except AioshardError as error:
                        verdict.problems.append((error, None))
                    yield shard, verdict, starts
            return
        except AioshardError as error:
            # One shard can fail the opening of all, as a broken link does. Go on without it.
            culprit = next((shard for shard in left if redact(shard.url) == error.url), None)
            if culprit is None or isinstance(error, SpecError):
                raise
            left.remove(culprit)
            yield culprit, Verdict(redact(culprit.url), problems=[(error, None)]), array("Q")


async def _check_indexes(
    finder: Finder,
    shard: Shard,
    format: str,
    files: dict[str, Shard],
    starts: "array[int]",
    verdict: Verdict,
) -> None:
    try:
        framing = await framing_of(
            finder, [shard], None if format == "auto" else format_named(format)
        )
    except SpecError:
        return  # Its format has no index, so these are some other file's.
    except AioshardError as error:
        verdict.problems.append((error, None))
        return
    found = await check_all(finder, shard, framing.kinds, files, starts)
    verdict.indexes = len(found)
    verdict.problems += [(error, redact(url)) for url, error in found.items() if error]
