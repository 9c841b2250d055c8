"""The conformance suite: whether a source keeps the promises of `AsyncSource`."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from aioshard.errors import AccessError
from aioshard.protocols import AsyncSource
from aioshard.runtime.threads import Threads
from aioshard.sources.registry import Sources, abilities_of
from aioshard.testing.conformance import checks, leaks, writes
from aioshard.testing.conformance.context import CheckContext, CheckFailed, PassedOver

_ABILITIES = ("list", "seek", "version")
_CHECKS = (
    checks.listing,
    checks.paging,
    checks.odd_names,
    checks.empty_file,
    checks.whole_file,
    checks.ranges,
    checks.replaced,
    checks.missing,
    checks.forbidden,
    leaks.cancellation,
)


@dataclass(frozen=True, slots=True)
class SourceReport:
    """The checks by name, with the reason for each that failed or was passed over.

    It is true if none failed.
    """

    passed: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    passed_over: dict[str, str] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return not self.failed

    def __str__(self) -> str:
        lines = [f"passed       {name}" for name in self.passed]
        lines += [f"passed over  {name}: {why}" for name, why in self.passed_over.items()]
        lines += [f"FAILED       {name}: {why}" for name, why in self.failed.items()]
        return "\n".join(lines)


async def check_source(
    url: str,
    put: Callable[[str, bytes], object],
    *,
    sources: Mapping[str, AsyncSource] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    cannot: Collection[str] = (),
    forbidden: str | None = None,
    many: int = 1001,
    light: bool = False,
    timeout: float = 120.0,
) -> SourceReport:
    """Check the source that a client with these `sources` and `storage_options` uses for `url`.

        report = await check_source("tape://vault/scratch", put, sources={"tape": TapeSource()})
        assert report, str(report)

    url        an empty folder; the files that the checks make are left there
    put        `put(key, data)`, sync or async, makes or replaces a file below `url`
    cannot     what the store lacks: any of "list", "seek" and "version"
    forbidden  the URL of a file that the store refuses to give
    many       how many files to list; it should be more than a page
    light      try fewer cases, for a store whose calls are slow
    timeout    seconds for each check

    Paged listing, writing and uploads are checked if the source's `Abilities` declare them. A
    failed check is in the report, and is not raised. An unknown scheme raises `SpecError`, and a
    declared ability without its method `TypeError`. Cancelling stops the check that is running.
    """
    if isinstance(cannot, str) or not set(cannot) <= set(_ABILITIES):
        raise ValueError(f"cannot must be a collection of any of {', '.join(_ABILITIES)}")
    report = SourceReport()
    async with (
        aclosing(Threads()) as threads,
        aclosing(Sources(storage_options, sources, threads)) as found,
    ):
        abilities = abilities_of(found.for_url(url))  # An unknown scheme raises here, once.
        declared = [writes.writes] * abilities.writes + [writes.uploads] * abilities.uploads
        for check in (*_CHECKS, *declared):
            name = check.__name__
            root = url.removesuffix("/") + "/"
            context = CheckContext(found.for_url, root, name, put, cannot, forbidden, many, light)
            try:
                async with asyncio.timeout(timeout) as limit:
                    await check(context)
            except PassedOver as reason:
                report.passed_over[name] = str(reason)
            except Exception as error:
                if check in declared and isinstance(error, AccessError):
                    report.passed_over[name] = "the credentials do not allow writing"
                    continue
                what = str(error) if isinstance(error, CheckFailed) else f"raised {error!r}"
                what = f"had not ended after {timeout:g} s" if limit.expired() else what
                report.failed[name] = f"{context.call} {what}"
            else:
                report.passed.append(name)
    return report
