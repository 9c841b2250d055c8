"""What a source must give and raise. A check's name is its folder, and its name in the report."""

import random
from contextlib import suppress

from aioshard.arguments import MIB
from aioshard.errors import AccessError, ChangedError, NotFoundError, RangeIgnoredError
from aioshard.shard import Directory, Shard
from aioshard.testing.conformance.trial import PassedOver, Trial, must_raise, require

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


async def listing(trial: Trial) -> None:
    if "list" in trial.cannot:
        trial.call = "the source"
        require(not trial.abilities.can_list, "cannot list, so it must set can_list = False")
    trial.needs("list")
    keys = ["ab/c/d", "ab/e", "ac", "b"]
    for key in keys:
        await trial.put(key, key.encode())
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
    for folder, prefix, recursive, wanted in scans[: 3 if trial.light else None]:
        for shard in trial.listed(await trial.pages(folder, prefix, recursive), wanted):
            trial.described(shard, shard.url, len(shard.url.removeprefix(trial.url())))


async def paging(trial: Trial) -> None:
    trial.needs("list")
    # A page's token is often its last name, which must then survive being sent back.
    keys = [f"{number:05} +%41é" for number in range(trial.many)]
    for key in keys:
        await trial.put(key, b"x")
    most = 0
    for recursive in (True,) if trial.light else (True, False):
        trial.listed(pages := await trial.pages("", "", recursive), keys)
        most = max(most, sum(map(bool, pages)))
    if trial.abilities.pages:
        trial.listed(await trial.by_token(), keys)
    if trial.abilities.start_after:
        trial.listed(await trial.by_token(start_after=trial.url(keys[0])), keys[1:])
    if most < 2:
        raise PassedOver(f"all {trial.many} files were listed, but in one page")


async def odd_names(trial: Trial) -> None:
    names = _LIGHT_NAMES if trial.light else _NAMES
    files = {await trial.put(name, name.encode()): name.encode() for name in names}
    for url, data in files.items():
        await trial.reads(await trial.shard(url, len(data)), data)
    if "list" in trial.cannot:
        return
    for shard in trial.listed(await trial.pages("", "", True), names):
        await trial.reads(shard, files[shard.url])
    if not trial.light:
        for folder, prefix, name in ("", "[", "[1]"), ("", "a%", "a%20b"), ("d +é/", "", names[-1]):
            trial.listed(await trial.pages(folder, prefix, False), [name])


async def empty_file(trial: Trial) -> None:
    shard = await trial.shard(await trial.put("a", b""), 0)
    await trial.reads(shard, b"")
    if "seek" not in trial.cannot:
        await trial.reads(shard, b"", 0, 10)
    if "list" not in trial.cannot:
        trial.listed(await trial.pages("", "", True), ["a"])


async def whole_file(trial: Trial) -> None:
    url = await trial.put("a", data := content(LARGE))
    await trial.reads(await trial.shard(url, LARGE), data)
    await trial.reads(Shard(url), data)  # As a manifest names it: with no size and no version.


async def ranges(trial: Trial) -> None:
    shard = await trial.shard(await trial.put("a", data := content(LARGE)), LARGE)
    if "seek" in trial.cannot:
        if shard.seekable and shard.size is not None:  # It will be asked for ranges all the same.
            with suppress(RangeIgnoredError):
                await trial.reads(shard, data, 3, 9)
        trial.needs("seek")
    require(shard.seekable, "gave a shard that is not seekable")
    end = LARGE
    spans = [(3, 5 * MIB), (end - 1, end + 9), (end, None), (0, 1), (5, 5), (end - 7, None)]
    spans += [(end - 7, end), (end, end + 1), (end + 1, None), (1 << 40, 1 << 41), (0, 1 << 40)]
    for start, stop in spans[: 3 if trial.light else None]:
        await trial.reads(shard, data, start, stop)


async def replaced(trial: Trial) -> None:
    trial.needs("version")
    url = await trial.put("a", old := content(100))
    for seed, size in [(1, 100)] if trial.light else [(1, 100), (2, 200), (3, 10)]:
        shards = [await trial.shard(url, len(old))]
        if "list" not in trial.cannot and not trial.light:
            shards += trial.listed(await trial.pages("", "", True), ["a"])
        for shard in shards:
            require(shard.version is not None, "gave a shard without a version")
            await trial.reads(shard, old)
        await trial.put("a", new := content(size, seed))
        for shard in shards:
            for start, stop in [(0, None), (50, 60)][: 1 if "seek" in trial.cannot else None]:
                with suppress(ChangedError):  # A store that keeps old versions may give the old.
                    given = await trial.read(shard, start, stop)
                    require(given == old[start:stop], "did not raise ChangedError for a new file")
        old = new
    await trial.reads(await trial.shard(url, len(old)), old)


async def missing(trial: Trial) -> None:
    await trial.put("folder/file", b"x")
    for key in ["folder/fil", "absent/file", "folder/file/below"][: 1 if trial.light else None]:
        await must_raise(NotFoundError, trial.stat(trial.url(key)))
        await must_raise(NotFoundError, trial.read(Shard(trial.url(key), size=1)))
    with suppress(NotFoundError):  # In an object store, a folder is no object.
        entry = await trial.stat(trial.url("folder"))
        require(isinstance(entry, Directory), f"gave {entry!r} for a folder")


async def forbidden(trial: Trial) -> None:
    if trial.forbidden is None:
        raise PassedOver("no forbidden file was named")
    with suppress(AccessError):  # A file system describes a file that it will not give.
        await trial.stat(trial.forbidden)
    await must_raise(AccessError, trial.read(Shard(trial.forbidden)))
