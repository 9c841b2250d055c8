import errno
import os
import random
import shutil
import stat
import subprocess
import time

import pytest

import aioshard
from aioshard.sources import http
from aioshard.testing import FarStore
from tests.support import DATA, Memory, lines, numbered, python, read, write
from tests.table.test_table import indexed, rows

pytestmark = pytest.mark.anyio

MIB = 1 << 20
RECORDS = numbered(12_000, width=999)
DATA_SET = {"a.txt": lines(RECORDS[:9000]), "b.txt": lines(RECORDS[9000:]), "c.txt": b""}


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def blocks(folder):
    return [path for path in files(folder) if len(path.name) == 32]


@pytest.fixture
def options(far, tmp_path):
    write(far.folder, DATA_SET)
    return {
        "spec": f"{far.url}/",
        "storage_options": far.storage_options,
        "cache": tmp_path,
        "hedge": False,
    }


@pytest.mark.parametrize("shuffle", [False, True])
async def test_a_second_pass_makes_no_get(far, options, shuffle):
    first = await read(shuffle=shuffle, **options)
    assert (sorted(first), far.stats().bytes_sent < 12_200_000) == (sorted(RECORDS), True)
    far.reset_stats()
    async with aioshard.open(shuffle=shuffle, **options) as reader:
        assert [record async for record in reader] == first
    assert (far.stats().gets, reader.stats.bytes, reader.stats.cache_hits >= 12) == (0, 0, True)
    modes = {stat.S_IMODE(path.stat().st_mode) for path in options["cache"].rglob("*")}
    assert modes == {0o600, 0o700}


async def test_faults_and_ignored_ranges_fill_it_rightly(far, options):
    far.inject("cut", rate=0.3)
    far.inject("ignore_range", match="a.txt")
    assert await read(**options) == RECORDS
    far.reset_stats()
    assert (await read(**options), far.stats().gets) == (RECORDS, 0)


async def test_a_shard_that_is_not_seekable_is_cached_too(tmp_path):
    source = Memory(DATA_SET, seekable=False)
    for _ in range(2):
        assert (
            await read("mem://a.txt", cache=tmp_path, memory=MIB, **source.options)
            == RECORDS[:9000]
        )
    assert len(source.reads) == 1


async def test_a_table_fetches_only_around_its_rows(far, tmp_path):
    write(far.folder, indexed("t", whole := rows(20_000, width=500), "lineidx.8b"))
    wanted = random.Random(0).sample(range(20_000), 20)
    options = {"storage_options": far.storage_options, "cache": tmp_path, "hedge": False}
    for most, some in (MIB, wanted), (0, wanted[::2]):
        far.reset_stats()
        async with aioshard.open_indexed(far.url, **options) as table:
            assert await table.get_many(some) == [whole[row] for row in some]
        assert far.stats().bytes_sent <= most
    await read(f"{far.url}/t.*8b,{far.url}/t.tsv", format="whole", **options)
    far.reset_stats()
    async with aioshard.open_indexed(far.url, **options) as table:
        assert (await table.get_many(range(20_000)), far.stats().gets) == (whole, 0)


async def test_damaged_blocks_are_fetched_again(far, options):
    await read(**options)
    one, two, three, four, *_ = (b for b in blocks(options["cache"]) if b.stat().st_size > MIB)
    one.write_bytes(one.read_bytes().replace(b".", b",", 1))
    two.write_bytes(two.read_bytes()[:1000])
    shutil.copy(three, four)
    far.reset_stats()
    assert await read(**options) == await read(**options) == RECORDS
    assert far.stats().bytes_sent == 3 * MIB


async def test_other_versions_names_and_stores_have_other_blocks(far, tmp_path):
    options = {"storage_options": far.storage_options, "cache": tmp_path}
    for x, y in ("1", "2"), ("3", "4"):
        write(far.folder, {"x/part-0.txt": x.encode(), "y/part-0.txt": y.encode()})
        assert await read(far.url, **options) == await read(far.url, **options) == [x, y]
    [shard] = await aioshard.ls(f"{far.url}/x", **options)
    with FarStore(tmp_path / "aioshard-blocks-v1") as other, pytest.raises(aioshard.NotFoundError):
        await read(shard, storage_options=other.storage_options, cache=tmp_path)


async def test_renaming_a_built_in_source_keeps_its_blocks(far, tmp_path, monkeypatch):
    write(far.folder, {"a.txt": b"a\n"})
    url = f"{far.endpoint}/data/a.txt"
    await read(url, cache=tmp_path)
    before = blocks(tmp_path)
    renamed = type("Renamed", (http.HttpSource,), {"__module__": http.__name__})
    monkeypatch.setattr(http, "HttpSource", renamed)
    assert await read(url, cache=tmp_path) == ["a"]
    assert blocks(tmp_path) == before != []


async def test_a_signature_is_no_part_of_a_block_s_name(far, tmp_path):
    write(far.folder, {"a.txt": b"a\n"})
    for query, count in (
        ("sig=1&se=2", 1),
        ("X-Amz-Signature=3", 1),
        ("sig=4&id=5", 2),
        ("tokenizer=6", 3),
    ):
        assert await read(f"{far.endpoint}/data/a.txt?{query}", cache=tmp_path) == ["a"]
        assert len(blocks(tmp_path)) == count


async def test_what_has_no_version_or_is_local_is_not_cached(tmp_path):
    shard, source = aioshard.Shard("mem://a", size=2), Memory({"a": b"a\n"})
    assert await read([shard, DATA / "lines/crlf.txt"], cache=tmp_path, **source.options)
    assert blocks(tmp_path) == []


async def test_a_set_larger_than_the_cache_still_hits_and_the_user_s_files_stay(far, options):
    folder = write(options["cache"], own := {"mine.txt": b"x", "aioshard-blocks-v1/00/mine": b"y"})
    write(far.folder, {"d.txt": lines(RECORDS)})
    options["cache"] = aioshard.Cache(folder, max_size="20MiB")
    await read(**options)
    far.reset_stats()
    assert await read(**options) == RECORDS * 2
    assert 0 < far.stats().bytes_sent < 18_000_000
    assert sum(path.stat().st_size for path in files(folder)) <= 20 * MIB
    await read(**options | {"spec": f"{far.url}/b.txt", "cache": aioshard.Cache(folder, 9000)})
    assert blocks(folder) == []
    assert {name: (folder / name).read_bytes() for name in own} == own


@pytest.mark.parametrize("problem", ["full", "no folder"])
async def test_a_disk_that_refuses_gives_one_warning(options, monkeypatch, caplog, problem):
    def full(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    folder = options["cache"]
    if problem == "full":
        monkeypatch.setattr(os, "replace", full)
    else:
        options["cache"] = write(folder, {"file": b""}) / "file" / "cache"
    assert await read(epochs=2, **options) == RECORDS * 2
    assert ["cache" in record.message for record in caplog.records] == [True]
    assert sum(path.stat().st_size for path in files(folder)) < 100


def reading_process(far, folder, max_size="1GiB", epochs=1):
    script = f"""
        import sys, aioshard
        cache = aioshard.Cache({str(folder)!r}, {max_size!r})
        options = dict(storage_options={far.storage_options!r}, cache=cache, epochs={epochs})
        print(flush=True)
        sys.stdin.read()
        right = [str(n).ljust(999, ".") for n in range(12_000)]
        for number, record in enumerate(aioshard.sync.open({far.url!r}, **options)):
            assert record == right[number % 12_000]
    """
    return subprocess.Popen(python(script), stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def go(processes):
    for process in processes:
        process.stdout.readline()
        process.stdout.close()
    for process in processes:
        process.stdin.close()


@pytest.mark.parametrize("max_size", ["1GiB", "5MiB"])
def test_processes_share_a_cache(tmp_path, max_size):
    with FarStore(write(tmp_path / "data", DATA_SET), first_byte=0.05) as far:
        go(processes := [reading_process(far, tmp_path / "cache", max_size) for _ in range(4)])
        assert [process.wait() for process in processes] == [0] * 4
        if max_size == "1GiB":
            assert far.stats().bytes_sent <= 1.3 * 12_000_000
        else:
            assert sum(path.stat().st_size for path in files(tmp_path / "cache")) <= 5 * MIB


async def test_killed_readers_leave_a_cache_that_gives_the_right_bytes(far, options):
    draw, folder = random.Random(0), options["cache"]
    go(processes := [reading_process(far, folder, "8MiB", epochs=None) for _ in range(4)])
    for process in processes:
        time.sleep(draw.uniform(0.1, 0.3))
        process.kill()
        assert process.wait() == -9
    assert await read(**options) == RECORDS
