import asyncio
import os
import subprocess
import sys

import pytest

import aioshard
from aioshard import AccessError, ChangedError, NotFoundError, Shard
from tests.sources.scripted import LINES, read

pytestmark = pytest.mark.anyio


async def test_a_file_that_changes_after_listing(tmp_path):
    path, other = tmp_path / "a", tmp_path / "b"
    path.write_bytes(b"one\n")
    shards = await aioshard.ls(path)
    other.write_bytes(b"two\n")
    os.utime(other, ns=(0, path.stat().st_mtime_ns))
    other.replace(path)
    with pytest.raises(ChangedError):
        await read(shards)
    path.unlink()
    with pytest.raises(NotFoundError):
        await read(shards)


async def test_a_file_that_changes_between_blocks(tmp_path, source_for):
    (tmp_path / "a").write_bytes(bytes(9 << 20))
    chunks = source_for("/").read(Shard(tmp_path / "a"), 0, None)
    await anext(chunks)
    os.truncate(tmp_path / "a", 5 << 20)
    with pytest.raises(ChangedError):
        await anext(chunks)


async def test_many_ranges_in_one_call(tmp_path, source_for):
    path, source = tmp_path / "a", source_for("/")
    path.write_bytes(b"0123456789")
    shard = await source.stat(f"file://{path}")
    assert source.read_ranges(shard, [7, 0, 4, 1], [10, 2, 4, 3]) == [b"789", b"01", b"", b"12"]
    with pytest.raises(ChangedError):
        source.read_ranges(Shard(path), [0, 7], [2, 11])
    os.utime(path, ns=(0, 0))
    with pytest.raises(ChangedError):
        source.read_ranges(shard, [0], [2])
    path.unlink()
    with pytest.raises(NotFoundError):
        source.read_ranges(shard, [0], [2])


async def test_links_are_followed_but_not_in_circles(tmp_path):
    for folder in ("data", "elsewhere"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a").write_text(f"{folder}\n")
    (tmp_path / "data/link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "data")
    assert await read(tmp_path / "data") == b"data\nelsewhere\n"
    (tmp_path / "data/.lock").symlink_to("nowhere")
    assert await read(tmp_path / "data") == b"data\nelsewhere\n"
    (tmp_path / "data/broken").symlink_to("nowhere")
    with pytest.raises(NotFoundError, match="broken"):
        await read(tmp_path / "data")


async def test_an_unreadable_folder_is_an_error_unless_hidden(tmp_path, monkeypatch):
    def listdir(path, real=os.listdir):  # Permission bits would not stop the root user.
        if str(path).endswith("locked/"):
            raise PermissionError(13, "Permission denied")
        return real(path)

    monkeypatch.setattr(os, "listdir", listdir)
    (tmp_path / "a").write_text("one\n")
    (tmp_path / ".locked").mkdir()
    assert await read(tmp_path) == b"one\n"
    (tmp_path / "locked").mkdir()
    with pytest.raises(AccessError, match="locked"):
        await read(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
async def test_a_file_whose_size_is_untrue():
    assert await aioshard.ls("/proc/version") == [Shard("/proc/version", seekable=False)]
    assert (await read("/proc/version")).startswith(b"Linux")


async def test_a_fifo_waits_for_its_writer_and_can_be_left(tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    assert await aioshard.ls(fifo) == [Shard(fifo, seekable=False)]
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(read(fifo), 0.1)
    data = LINES * 100
    assert (await asyncio.gather(read(fifo), asyncio.to_thread(fifo.write_bytes, data)))[0] == data


FIRST_LINE = """
import asyncio, sys, aioshard
async def main():
    async with aioshard.open(sys.argv[1], format="text") as reader:
        print(await anext(reader))
asyncio.run(main())
"""


@pytest.mark.parametrize("name", ["-", "/dev/stdin"])
def test_standard_input(tmp_path, name):
    command = [sys.executable, "-W", "error", "-c", FIRST_LINE, name]
    (tmp_path / "a").write_bytes(LINES)
    reading, writing = os.pipe()
    with open(tmp_path / "a") as file, open(reading) as pipe, open(writing, "wb", 0) as unended:
        unended.write(LINES)
        for stdin in (file, pipe):
            assert subprocess.check_output(command, stdin=stdin, timeout=60) == b"line 0\n"
        assert os.get_blocking(reading)
