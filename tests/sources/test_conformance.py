import asyncio
import subprocess
import sys
import threading
from contextlib import ExitStack, aclosing, suppress
from dataclasses import replace
from urllib.parse import unquote

import pytest

from aioshard import AccessError, NotFoundError, Shard, UnavailableError
from aioshard.errors import RangeIgnoredError
from aioshard.testing import check_source
from aioshard.testing.conformance import leaks
from tests.servers.stores import SLOW, STORES, Plugin

pytestmark = pytest.mark.anyio

NEEDS = {"list": {"listing", "paging"}, "seek": {"ranges"}, "version": {"replaced"}}


async def conform(store, light=False, read_only=False):
    options, forbidden = dict(store.storage_options), None
    if hasattr(store, "refused_options") or hasattr(store, "forbid"):
        store.put("locked/a", b"private")
        forbidden = f"{store.url}/locked/a"
        if hasattr(store, "forbid"):
            store.forbid("locked/a")
        else:
            options[f"{store.url}/locked/"] = store.refused_options
    cannot = getattr(store, "cannot", ())
    report = await check_source(
        store.url,
        store.put,
        storage_options=options,
        cannot=cannot,
        forbidden=forbidden,
        many=getattr(store, "many", 2 if light else 12),
        light=light,
    )
    assert report, str(report)
    excused = {name for ability in cannot for name in NEEDS[ability]}
    excused |= set() if forbidden else {"forbidden"}
    excused |= set() if hasattr(store, "many") else {"paging"}
    excused |= {"writes", "uploads"} if read_only else set()
    assert report.passed_over.keys() <= excused, str(report)
    return report


@pytest.mark.timeout(600)  # The `hadoop` command starts a JVM for each call.
@pytest.mark.parametrize("store", STORES, indirect=True)
async def test_a_store_conforms(store, request):
    await conform(store, light=request.node.callspec.params["store"] in SLOW)


async def test_s3_conforms_over_many_pages(short_pages):
    assert "paging" in (await conform(short_pages, read_only=True)).passed


class Sound(Plugin):
    """Each subclass breaks one promise. What it leaks goes on `litter`."""

    def __init__(self, litter=None):
        super().__init__({})
        self.litter = litter

    async def put(self, key, data):
        self.files[f"mem://top/{key}"] = data

    async def read(self, shard, start, stop, /):
        if shard.url.endswith("locked"):
            raise self.refusal
        async with aclosing(super().read(*self.bend(shard, start, stop))) as chunks:
            async for chunk in chunks:
                yield chunk

    async def stat(self, url, /):
        return Shard(url) if url.endswith("locked") else await super().stat(url)

    refusal = AccessError("no")

    def bend(self, shard, start, stop):
        return shard, start, stop

    async def check(self, **options):
        options = {"forbidden": "mem://locked", "many": 12} | options
        return await check_source("mem://top", self.put, **self.options, **options)


class IgnoresPrefix(Sound):
    def scan(self, directory, /, *, prefix, recursive):
        return super().scan(directory, prefix="", recursive=recursive)


class RepeatsAcrossPages(Sound):
    async def scan(self, directory, /, **options):
        last = []
        async for page in super().scan(directory, **options):
            yield last + page
            last = page[-1:]


class StopsAtOnePage(Sound):
    async def scan(self, directory, /, **options):
        async with aclosing(super().scan(directory, **options)) as pages:
            yield await anext(pages, [])


class DecodesNames(Sound):
    def bend(self, shard, start, stop):
        return Shard(unquote(shard.url)), start, stop


class TakesEmptyForAbsent(Sound):
    async def stat(self, url, /):
        if (shard := await super().stat(url)).size == 0:
            raise NotFoundError(url=url)
        return shard


class NeedsASize(Sound):
    def bend(self, shard, start, stop):
        return shard, start, (shard.size or 0) if stop is None else stop


class IncludesStop(Sound):
    def bend(self, shard, start, stop):
        return shard, start, stop and stop + 1


class RefusesTheEnd(Sound):
    def bend(self, shard, start, stop):
        if start and start >= shard.size:
            raise UnavailableError("416")
        return shard, start, stop


class IgnoresStart(Sound):
    def bend(self, shard, start, stop):
        return shard, 0, stop


class IgnoresVersion(Sound):
    def bend(self, shard, start, stop):
        return Shard(shard.url), start, stop


class VersionIsSize(Sound):
    def describe(self, url):
        return replace(super().describe(url), version=str(len(self.files[url])))


class RaisesTheBuiltIn(Sound):
    async def stat(self, url, /):
        if url not in self.files:
            raise FileNotFoundError(url)
        return self.describe(url)


class RetriesARefusal(Sound):
    refusal = UnavailableError("403")


class SwallowsCancellation(Sound):
    async def before_chunk(self, shard, offset):
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(0)


class Leaks(Sound):
    async def before_chunk(self, shard, offset):
        try:
            await asyncio.sleep(0)
        except asyncio.CancelledError:
            self.leak()
            raise


class LeaksTasks(Leaks):
    def leak(self):
        self.litter.callback(asyncio.create_task(asyncio.Event().wait()).cancel)


class LeaksFiles(Leaks):
    def leak(self):
        self.litter.enter_context(open(__file__))  # noqa: SIM115


class LeaksThreads(Leaks):
    def leak(self):
        (thread := threading.Timer(600, print)).start()
        self.litter.callback(thread.join)
        self.litter.callback(thread.cancel)


class LeaksChildren(Leaks):
    def leak(self):
        self.litter.enter_context(subprocess.Popen(["true"]))


BROKEN = [
    (IgnoresPrefix, "listing", "also gave 'listing/b'"),
    (RepeatsAcrossPages, "paging", "twice"),
    (StopsAtOnePage, "paging", "left out"),
    (DecodesNames, "odd_names", "a%20b"),
    (TakesEmptyForAbsent, "empty_file", "NotFoundError"),
    (NeedsASize, "whole_file", "gave 0 bytes"),
    (IncludesStop, "ranges", "bytes, not"),
    (RefusesTheEnd, "ranges", "416"),
    (IgnoresVersion, "replaced", "ChangedError"),
    (VersionIsSize, "replaced", "ChangedError"),
    (RaisesTheBuiltIn, "missing", "not aioshard.NotFoundError"),
    (RetriesARefusal, "forbidden", "not aioshard.AccessError"),
    (SwallowsCancellation, "cancellation", "swallowed"),
    (LeaksTasks, "cancellation", "tasks"),
    (LeaksFiles, "cancellation", "open files"),
    (LeaksThreads, "cancellation", "threads"),
    *[(LeaksChildren, "cancellation", "child processes")] * (sys.platform == "linux"),
]


@pytest.mark.parametrize(("kind", "check", "words"), BROKEN)
async def test_each_check_can_fail(kind, check, words, monkeypatch):
    monkeypatch.setattr(leaks, "_SETTLING", [0])
    with ExitStack() as litter:
        report = await kind(litter).check()
    assert not report
    assert words in report.failed[check]
    assert f"FAILED       {check}: " in str(report)


async def test_every_check_passes_a_sound_source_and_has_a_broken_one():
    assert set((await Sound().check()).passed) == {check for _, check, _ in BROKEN}


async def test_a_hang_is_reported():
    class Hangs(Sound):
        async def stat(self, url, /):
            if url.endswith("locked"):
                await asyncio.Event().wait()
            return await super().stat(url)

    assert "had not ended" in (await Hangs().check(timeout=0.5, light=True)).failed["forbidden"]


async def test_what_a_store_cannot_do_is_passed_over_by_name():
    class Tape(IgnoresVersion):
        can_list = False
        scan = None

    source = Tape()
    source.seekable = False
    assert (await source.check()).failed.keys() >= {"listing", "ranges", "replaced"}
    report = await source.check(cannot=NEEDS.keys(), forbidden=None)
    assert report, str(report)
    assert report.passed_over.keys() == {"forbidden"}.union(*NEEDS.values())
    assert "passed over  ranges: the store cannot seek" in str(report)
    assert "one page" in (await Sound().check(many=5)).passed_over["paging"]


async def test_a_source_must_own_up_to_what_it_cannot_do():
    class OwnsUp(Sound):
        def bend(self, shard, start, stop):
            if start:
                raise RangeIgnoredError
            return shard, start, stop

    assert await OwnsUp().check(cannot=["seek"])
    report = await IgnoresStart().check(cannot=["seek", "list"])
    assert report.failed.keys() == {"ranges", "listing"}
    with pytest.raises(ValueError, match="list, seek, version"):
        await Sound().check(cannot=["write"])
