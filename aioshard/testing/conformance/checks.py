"""What a source must give and raise. A check's name is its folder, and its name in the report."""

import random
from contextlib import suppress

from aioshard.arguments import MIB
from aioshard.errors import AccessError, ChangedError, NotFoundError, RangeIgnoredError
from aioshard.shard import Directory, Shard
from aioshard.testing.conformance.context import CheckContext, PassedOver, must_raise, require

# Some come in pairs, so that a name which is decoded or taken for a pattern finds the wrong file.
_NAMES = (
    *("a b", "a%20b", "a+b", "why?", "whyX", "[1]", "1", "take #1", "x@2", "a*", "{a,b}"),
    *("a;b $(c)", "a&<'\"", "~=", "-n", "d +é/世界"),
)
_LIGHT_NAMES = ("é a%20b+;$(c) #[1]?*{a,b}",)
# More than the blocks in which sources read, and not a multiple of any.
LARGE = 9 * MIB + 17


def content(size: int, seed: int = 0) -> bytes:
    return random.Random(seed).randbytes(size)


async def listing(context: CheckContext) -> None:
    if "list" in context.cannot:
        context.call = "the source"
        require(not context.abilities.can_list, "cannot list, so it must declare can_list=False")
    context.needs("list")
    keys = ["ab/c/d", "ab/e", "ac", "b"]
    for key in keys:
        await context.put(key, key.encode())
    scans = [
        ("", "", True, keys),
        ("", "a", False, ["ab/", "ac"]),
        ("absent/", "", True, []),
        ("", "", False, ["ab/", "ac", "b"]),
        ("", "a", True, keys[:3]),
        ("", "ab/c", True, ["ab/c/d"]),
        ("ab/", "", False, ["ab/c/", "ab/e"]),
        ("", "z", False, []),
        ("a/", "", True, []),
        ("b/", "", True, []),
        ("b/", "", False, []),
    ]
    for folder, prefix, recursive, wanted in scans[: 3 if context.light else None]:
        for shard in context.listed(await context.pages(folder, prefix, recursive), wanted):
            context.described(shard, shard.url, len(shard.url.removeprefix(context.url())))


async def paging(context: CheckContext) -> None:
    context.needs("list")
    # A page's token is often its last name, which must then survive being sent back.
    keys = [f"{number:05} +%41é" for number in range(context.many)]
    for key in keys:
        await context.put(key, b"x")
    most = 0
    for recursive in (True,) if context.light else (True, False):
        context.listed(pages := await context.pages("", "", recursive), keys)
        most = max(most, sum(map(bool, pages)))
    if context.abilities.pages:
        context.listed(await context.by_token(), keys)
    if context.abilities.start_after:
        context.listed(await context.by_token(start_after=context.url(keys[0])), keys[1:])
    if most < 2:
        raise PassedOver(f"all {context.many} files were listed, but in one page")


async def odd_names(context: CheckContext) -> None:
    names = _LIGHT_NAMES if context.light else _NAMES
    files = {await context.put(name, name.encode()): name.encode() for name in names}
    for url, data in files.items():
        await context.reads(await context.shard(url, len(data)), data)
    if "list" in context.cannot:
        return
    for shard in context.listed(await context.pages("", "", True), names):
        await context.reads(shard, files[shard.url])
    if not context.light:
        for folder, prefix, name in ("", "[", "[1]"), ("", "a%", "a%20b"), ("d +é/", "", names[-1]):
            context.listed(await context.pages(folder, prefix, False), [name])


async def empty_file(context: CheckContext) -> None:
    shard = await context.shard(await context.put("a", b""), 0)
    await context.reads(shard, b"")
    if "seek" not in context.cannot:
        await context.reads(shard, b"", 0, 10)
    if "list" not in context.cannot:
        context.listed(await context.pages("", "", True), ["a"])


async def whole_file(context: CheckContext) -> None:
    url = await context.put("a", data := content(LARGE))
    await context.reads(await context.shard(url, LARGE), data)
    await context.reads(Shard(url), data)  # As a manifest names it: with no size and no version.


async def ranges(context: CheckContext) -> None:
    shard = await context.shard(await context.put("a", data := content(LARGE)), LARGE)
    if "seek" in context.cannot:
        if shard.seekable and shard.size is not None:  # It will be asked for ranges all the same.
            with suppress(RangeIgnoredError):
                await context.reads(shard, data, 3, 9)
        context.needs("seek")
    require(shard.seekable, "gave a shard that is not seekable")
    end = LARGE
    spans = [(3, 5 * MIB), (end - 1, end + 9), (end, None), (0, 1), (5, 5), (end - 7, None)]
    spans += [(end - 7, end), (end, end + 1), (end + 1, None), (1 << 40, 1 << 41), (0, 1 << 40)]
    for start, stop in spans[: 3 if context.light else None]:
        await context.reads(shard, data, start, stop)


async def replaced(context: CheckContext) -> None:
    context.needs("version")
    url = await context.put("a", old := content(100))
    for seed, size in [(1, 100)] if context.light else [(1, 100), (2, 200), (3, 10)]:
        shards = [await context.shard(url, len(old))]
        if "list" not in context.cannot and not context.light:
            shards += context.listed(await context.pages("", "", True), ["a"])
        for shard in shards:
            require(shard.version is not None, "gave a shard without a version")
            await context.reads(shard, old)
        await context.put("a", new := content(size, seed))
        for shard in shards:
            for start, stop in [(0, None), (50, 60)][: 1 if "seek" in context.cannot else None]:
                with suppress(ChangedError):  # A store that keeps old versions may give the old.
                    given = await context.read(shard, start, stop)
                    require(given == old[start:stop], "did not raise ChangedError for a new file")
        old = new
    await context.reads(await context.shard(url, len(old)), old)


async def missing(context: CheckContext) -> None:
    await context.put("folder/file", b"x")
    for key in ["folder/fil", "absent/file", "folder/file/below"][: 1 if context.light else None]:
        await must_raise(NotFoundError, context.stat(context.url(key)))
        await must_raise(NotFoundError, context.read(Shard(context.url(key), size=1)))
    with suppress(NotFoundError):  # In an object store, a folder is no object.
        entry = await context.stat(context.url("folder"))
        require(isinstance(entry, Directory), f"gave {entry!r} for a folder")


async def forbidden(context: CheckContext) -> None:
    if context.forbidden is None:
        raise PassedOver("no forbidden file was named")
    with suppress(AccessError):  # A file system describes a file that it will not give.
        await context.stat(context.forbidden)
    await must_raise(AccessError, context.read(Shard(context.forbidden)))
