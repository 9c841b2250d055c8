import asyncio
from contextlib import suppress

import pytest

import aioshard
from aioshard import Abilities, AccessError, ExistsError, UnavailableError
from aioshard.testing import check_source
from tests.servers.stores import Plugin
from tests.support import read

pytestmark = pytest.mark.anyio


def never(*arguments, **options):
    raise AssertionError("an undeclared method was called")


async def test_names_alone_declare_nothing():
    class Namesake(Plugin):
        list_page = put = delete = begin_upload = send_read = read_ranges = open_file = never
        suggested_concurrency = can_list_with = lists_with = never
        slow_start = most_requests = enough_requests = lists_after = abilities = "mine"

    files = {"mem://top/a.txt": b"1\n2\n", "mem://top/a.lineidx": b"0\n2\n"}
    options = {"sources": {"mem": Namesake(files)}}
    assert await read("mem://top/*.txt", **options) == ["1", "2"]
    async with aioshard.open_indexed("mem://top/a.txt", missing_index="error", **options) as table:
        assert await table.get(1) == "2"
    with pytest.raises(aioshard.SpecError, match="cannot be written"):
        await aioshard.create("mem://top/b.txt", **options)


@pytest.mark.parametrize(
    ("ability", "method"),
    [
        ("pages", "list_page"),
        ("signed_listing", "can_list_with"),
        ("writes", "put"),
        ("local", "read_ranges"),
        ("inline_reads", "send_read"),
    ],
)
async def test_a_declared_ability_needs_its_method(ability, method):
    source = Plugin({})
    source.abilities = Abilities(**{ability: True})
    with pytest.raises(TypeError, match=f"Plugin declares {ability}=True.* no method {method}"):
        await aioshard.ls("mem://top/", sources={"mem": source})


@pytest.mark.parametrize("name", ["uploads", "start_after", "max_concurrency", "startup_seconds"])
def test_senseless_abilities_are_refused(name):
    with pytest.raises(ValueError, match=name):
        Abilities(**{name: -1})


@pytest.mark.parametrize("way", [("can_list", False), ("abilities", Abilities(can_list=False))])
async def test_a_source_without_a_listing(way):
    source = Plugin({"mem://top/a.txt": b"1\n"})
    setattr(source, *way)
    with pytest.raises(aioshard.SpecError, match="cannot be listed"):
        await aioshard.ls("mem://top/", sources={"mem": source})


class Parts:
    in_order = False

    def __init__(self, source, url):
        self.source, self.url, self.parts, self.published = source, url, {}, False

    async def put_part(self, number, offset, data, /, *, last):
        self.parts[number] = data

    async def publish(self, *, overwrite):
        if not self.published:
            data = b"".join(part for _, part in sorted(self.parts.items()))
            await Able.put(self.source, self.url, data, overwrite=overwrite)
            self.published = True

    async def abort(self):
        self.parts.clear()


class Able(Plugin):
    """Each subclass breaks one promise."""

    abilities = Abilities(pages=True, start_after=True, writes=True, uploads=True)
    upload = Parts

    async def list_page(self, directory, /, *, prefix, recursive, token, start_after=""):
        pages = self.scan(directory, prefix=prefix, recursive=recursive)
        entries = sorted([e async for page in pages for e in page], key=lambda e: e.url)
        rest = [entry for entry in entries if entry.url > (token or start_after)]
        return rest[:5], rest[4].url if rest[5:] else None

    async def put(self, url, data, /, *, overwrite):
        if url in self.files and not overwrite:
            raise ExistsError(url=url)
        self.files[url] = data

    async def delete(self, url, /):
        self.files.pop(url, None)

    async def begin_upload(self, url, /):
        return self.upload(self, url)

    async def check(self):
        def put(key, data):
            self.files[f"mem://top/{key}"] = data

        return await check_source("mem://top", put, sources={"mem": self}, many=12, light=True)


class IgnoresToken(Able):
    async def list_page(self, directory, /, *, token, **options):
        return await super().list_page(directory, token=None, **options)


class IgnoresStartAfter(Able):
    async def list_page(self, directory, /, *, start_after="", **options):
        return await super().list_page(directory, **options)


class WritesInPlace(Able):
    async def put(self, url, data, /, *, overwrite):
        await super().put(url, data[:1], overwrite=overwrite)
        await asyncio.sleep(0.1)
        self.files[url] = data


class AlwaysOverwrites(Able):
    async def put(self, url, data, /, *, overwrite):
        self.files[url] = data


class NeverOverwrites(Able):
    async def put(self, url, data, /, *, overwrite):
        with suppress(*[ExistsError] * overwrite):
            await super().put(url, data, overwrite=False)


class DeletesNothing(Able):
    async def delete(self, url, /):
        pass


class DeletesOnlyOnce(Able):
    async def delete(self, url, /):
        del self.files[url]


class AppendsRepeats(Able):
    class upload(Parts):
        async def put_part(self, number, offset, data, /, *, last):
            self.parts[number] = self.parts.get(number, b"") + data


class ShowsParts(Able):
    class upload(Parts):
        async def put_part(self, number, offset, data, /, *, last):
            self.source.files[self.url] = data


class LeavesParts(Able):
    class upload(Parts):
        async def abort(self):
            self.source.files[self.url + ".part"] = b""


@pytest.mark.parametrize(
    ("kind", "check", "words"),
    [
        (IgnoresToken, "paging", "given before"),
        (IgnoresStartAfter, "paging", "also gave"),
        (WritesInPlace, "writes", "before it was whole"),
        (AlwaysOverwrites, "writes", "ExistsError"),
        (NeverOverwrites, "writes", "after put with overwrite"),
        (DeletesNothing, "writes", "after delete"),
        (DeletesOnlyOnce, "writes", "KeyError"),
        (AppendsRepeats, "uploads", "bytes"),
        (ShowsParts, "uploads", "after put_part"),
        (LeavesParts, "uploads", "after abort"),
    ],
)
async def test_each_broken_promise_is_found(kind, check, words):
    report = await kind({}).check()
    assert report.failed.keys() == {check}
    assert words in report.failed[check]


async def test_a_sound_source_passes():
    report = await Able({}).check()
    assert report, str(report)
    assert {"paging", "writes", "uploads"} <= set(report.passed)


async def test_credentials_that_only_read_fail_no_check():
    class ReadOnly(Able):
        async def put(self, *arguments, **options):
            raise AccessError

        begin_upload = put

    report = await ReadOnly({}).check()
    assert report, str(report)
    assert {"writes", "uploads"} <= report.passed_over.keys()


async def test_a_failed_listing_resumes_at_its_page():
    class Flaky(Able):
        async def list_page(self, directory, /, *, token, **options):
            tokens.append(token)
            if len(tokens) == 2:
                raise UnavailableError
            return await super().list_page(directory, token=token, **options)

    tokens, files = [], {f"mem://top/{number}": b"x" for number in range(8)}
    assert len(await aioshard.ls("mem://top/", sources={"mem": Flaky(files)})) == 8
    assert tokens == [None, "mem://top/4", "mem://top/4"]


async def test_a_large_shard_goes_through_a_declared_upload():
    class OnlyParts(Able):
        put = never

    source, data = OnlyParts({}), bytes(range(256)) * 40_000
    async with aioshard.create("mem://top/a", format="raw", sources={"mem": source}) as writer:
        await writer.write(data)
    assert source.files == {"mem://top/a": data}
