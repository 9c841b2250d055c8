"""Failures that users meet, and the tests of each. Those that have no file named are here."""

import asyncio
import gzip
import os
import re
import tracemalloc
from pathlib import Path

import pytest

import aioshard
from aioshard.testing import FarStore
from tests.faults import thorough
from tests.faults.jobs import as_indexed, as_tar, text_of
from tests.sources.scripted import Last, chunked, stored
from tests.support import (
    Memory,
    lines,
    numbered,
    read,
    run_python,
    until_error,
    write,
)

pytestmark = pytest.mark.anyio

SITUATIONS = {
    # Processes
    "A process forks after reading, and both go on": [
        "sync/test_sync.py::test_after_fork_the_child_reconnects_and_the_parent_is_undisturbed",
        "table/test_table.py::test_a_sync_table_in_forked_and_spawned_workers",
    ],
    "A script takes one Parquet record and ends": [
        "formats/test_parquet.py::test_a_script_that_takes_one_record_and_ends",
    ],
    "A reader is used after its client has closed": [
        "reading/test_reader.py::test_a_reader_fails_at_once_after_its_client_closes",
    ],
    # Ranks and resuming
    "One tar shard, eight ranks": ["test_eight_ranks_share_one_tar_shard"],
    "101 indexed rows, eight ranks, `even`": [
        "test_eight_ranks_get_even_shares_of_101_rows",
        "reading/test_order.py::test_even_needs_counts_that_are_right",
    ],
    "Two ranks of three loader workers": [
        "torch/test_torch.py::test_each_record_comes_once_across_ranks_and_workers",
    ],
    "Save and resume twice, shuffled": ["reading/test_order.py::test_resuming_at_every_position"],
    "Resume three batches before an epoch's end": ["test_resuming_near_the_end_of_an_epoch"],
    "Save just after an epoch's last record": ["test_resuming_at_the_end_of_an_epoch"],
    # The network
    "The connection drops twenty times in a gzip shard": [
        "test_twenty_drops_within_one_gzip_shard",
        "fetch/test_fetching.py::test_a_lasting_outage_is_never_skipped",
    ],
    "A token expires with fifty requests waiting": [
        "faults/test_warm_connections.py::test_a_token_that_expires_is_asked_for_once",
        "faults/test_warm_connections.py::test_a_fixed_token_that_expires_is_an_access_error",
        "sources/test_http.py::test_a_token_is_renewed_once_for_all",
    ],
    "The store throttles reads or uploads": [
        "faults/test_reading.py::test_a_passing_fault_changes_no_record",
        "faults/test_writing.py::test_each_step_fails_once",
        "fetch/test_fetching.py::test_concurrency_falls_when_the_store_throttles",
        "fetch/test_hedging.py::test_none_while_the_store_throttles",
    ],
    "A ranged request gets 200 and the whole file": [
        "fetch/test_fetching.py::test_a_store_that_ignores_ranges_is_read_in_one_pass",
        "table/test_table.py::test_a_replaced_shard_or_an_ignored_range_gives_no_wrong_row",
    ],
    "A shard is replaced after listing, or between ranges": [
        "test_a_shard_replaced_after_listing",
        "faults/test_reading.py::test_a_shard_that_changes_in_mid_read",
    ],
    # Memory
    "A slow caller streams fifty times `memory`": ["test_a_slow_caller_stays_within_memory"],
    "200 readers are left mid-shard": ["test_200_readers_left_mid_shard_leave_nothing"],
    # Files and names
    "Names hold #, ? and %": ["test_each_odd_name_reads_its_own_object"],
    "A shard is stored with Content-Encoding: gzip": [
        "test_a_gzip_shard_with_content_encoding_is_decompressed_once",
        "sources/test_transport.py::test_decompression_in_transit_cuts_nothing",
    ],
    # The cache
    "Eight processes start one shard at staggered times": ["test_eight_processes_fill_one_cache"],
    "Two shards have one name and size": [
        "fetch/test_cache.py::test_other_versions_names_and_stores_have_other_blocks",
    ],
    "The cache's folder holds the user's shards": [
        "fetch/test_cache.py::test_a_set_larger_than_the_cache_still_hits_and_the_user_s_files_stay",
    ],
}


def test_every_test_that_is_named_above_exists():
    for name in (name for names in SITUATIONS.values() for name in names):
        file, _, function = name.rpartition("::")
        path = Path(__file__).parents[1] / file if file else Path(__file__)
        assert re.search(rf"def {function}\(", path.read_text()), name


def stored_as(folder, encode, records):
    return write(folder, {f"a.{end}": data for end, data in encode(records).items()})


async def shares(folder, **options):
    return [await read(folder, rank=rank, world_size=8, **options) for rank in range(8)]


async def test_eight_ranks_share_one_tar_shard(tmp_path):
    parts = await shares(stored_as(tmp_path, as_tar, numbered(100)))
    assert sorted(text_of(sample) for part in parts for sample in part) == sorted(numbered(100))
    assert {len(part) for part in parts} == {12, 13}


@pytest.mark.parametrize(("even", "each", "distinct"), [("drop", 12, 96), ("pad", 13, 101)])
async def test_eight_ranks_get_even_shares_of_101_rows(tmp_path, even, each, distinct):
    parts = await shares(stored_as(tmp_path, as_indexed, numbered(101)), even=even)
    assert ([len(part) for part in parts], len(set().union(*parts))) == ([each] * 8, distinct)


async def state_after(count, folder, **options):
    async with aioshard.open(folder, **options) as reader:
        for _ in range(count):
            await anext(reader.batches(10))
        return reader.state_dict()


@pytest.fixture
def hundred(tmp_path):
    return write(tmp_path, {f"{n}.txt": lines(numbered(25, f"{n}-")) for n in range(4)})


@pytest.mark.parametrize("shuffle", [False, True])
async def test_resuming_near_the_end_of_an_epoch(hundred, shuffle):
    options = {"epochs": 3, "shuffle": shuffle}
    rest = await read(hundred, state=await state_after(7, hundred, **options), **options)
    assert rest == (await read(hundred, **options))[70:]
    assert sorted(rest[30:130]) == sorted(rest[130:]) == sorted(await read(hundred))


@pytest.mark.parametrize("epochs", [1, 2])
async def test_resuming_at_the_end_of_an_epoch(hundred, epochs):
    state = await state_after(10, hundred, epochs=epochs, shuffle=True)
    whole = await read(hundred, epochs=3, shuffle=True)
    for now in epochs, 3:
        assert await read(hundred, state=state, epochs=now, shuffle=True) == whole[100 : 100 * now]


@thorough
async def test_twenty_drops_within_one_gzip_shard(s3):
    def drop(request):
        right = s3.right(request)
        return Last(right[: right.index(b"\r\n\r\n") + 4 + len(data) // 21])

    s3.objects = {"a.gz": (data := gzip.compress(lines(numbered(3000))))}
    shards, s3.spoil = await aioshard.ls("s3://b/", storage_options=s3.options), drop
    async with aioshard.open(shards, storage_options=s3.options, retry=aioshard.Retry(2)) as reader:
        assert [record async for record in reader] == numbered(3000)
    assert reader.stats.retries >= 20


@pytest.mark.parametrize("new", [b"c\nd\n", b"c\nd\ne\n"])
@pytest.mark.parametrize("is_local", [True, False])
async def test_a_shard_replaced_after_listing(far, new, is_local):
    write(far.folder, {"a.txt": b"a\nb\n", "new": new})
    url, options = far.folder if is_local else far.url, {"storage_options": far.storage_options}
    shards = await aioshard.ls(f"{url}/a.txt", **options)
    os.replace(far.folder / "new", far.folder / "a.txt")
    got, error = await until_error(aioshard.open(shards, **options))
    assert (got, type(error)) == ([], aioshard.ChangedError)


@thorough
async def test_a_slow_caller_stays_within_memory():
    class Fresh(Memory):
        async def read(self, shard, start, stop, /):
            async for chunk in super().read(shard, start, stop):
                yield bytes(memoryview(chunk))

    memory, data = 2_000_000, lines(numbered(5, width=19_999))
    source, count = Fresh({f"d/{number:03}.txt": data for number in range(1000)}), 0
    client = aioshard.Client(memory=memory, **source.options)
    try:
        async with client, client.open("mem://d/") as reader:
            tracemalloc.start()
            async for batch in reader.batches(25):
                count += len(batch)
                await asyncio.sleep(0.002)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (count, source.sent) == (5000, 50 * memory)
    assert peak < memory + 4_000_000


@thorough
def test_200_readers_left_mid_shard_leave_nothing(far):
    write(far.folder, {"a.txt": lines(numbered(80, width=9999))})
    script = f"""
        import asyncio, gc, os, pathlib, sys, aioshard
        def held():
            gc.collect()
            children = [p.read_text() for p in pathlib.Path("/proc/self/task").glob("*/children")]
            files, blocks = len(os.listdir("/dev/fd")), sys.getallocatedblocks()
            return len(asyncio.all_tasks()), len("".join(children)), files, blocks
        async def main():
            async with aioshard.Client(storage_options={far.storage_options!r}) as client:
                for number in range(1, 201):
                    async with client.open({far.url!r}) as reader:
                        await anext(reader)
                    if number % 100 == 0:
                        await asyncio.sleep(0.05)
                        print(*held())
        asyncio.run(main())
    """
    half, end = ([*map(int, line.split())] for line in run_python(script).splitlines())
    assert half[:2] == end[:2] == [1, 0]
    assert end[2] <= half[2] + 8
    assert end[3] <= half[3] + 1000  # One reader that stayed would hold hundreds of blocks.


@pytest.mark.parametrize("is_local", [True, False])
async def test_each_odd_name_reads_its_own_object(far, is_local):
    names = sorted(["take #1.txt", "why?.txt", "a%20b.txt", "a b.txt", "whyX.txt"])
    write(far.folder, {name: name.encode() for name in names})
    url, options = far.folder if is_local else far.url, {"storage_options": far.storage_options}
    assert await read(url, **options) == names
    for name in names:
        assert await read(f"{url}/{name}", **options) == [name]


@pytest.mark.parametrize("decompresses", [True, False])
async def test_a_gzip_shard_with_content_encoding_is_decompressed_once(s3, decompresses):
    def answer(request):
        if not request.key:
            return None
        if decompresses:
            return chunked(data, etag=f"W/{shard.version}", x_goog_stored_content_encoding="gzip")
        return stored(request, s3.objects["a.txt.gz"], shard.version, content_encoding="gzip")

    s3.objects = {"a.txt.gz": gzip.compress(data := lines(numbered(500, width=50)))}
    [shard], s3.spoil = await aioshard.ls("s3://b/", storage_options=s3.options), answer
    assert await read("s3://b/", storage_options=s3.options) == numbered(500, width=50)


@thorough
def test_eight_processes_fill_one_cache(tmp_path):
    data = write(tmp_path / "data", {"a.txt": lines(numbered(4000, width=999))})
    with FarStore(data, connection_rate="5MB") as far:
        far.inject("cut", rate=0.2)
        script = f"""
            import os, sys, time, aioshard.sync
            options = dict(storage_options={far.storage_options!r}, cache=sys.argv[1])
            right = [str(n).ljust(999, ".") for n in range(4000)]
            for number in range(8):
                if os.fork() == 0:
                    time.sleep(0.05 * number)
                    sys.exit(list(aioshard.sync.open({far.url!r}, **options)) != right)
            print([os.wait()[1] for _ in range(8)])
        """
        assert run_python(script, tmp_path / "cache") == f"{[0] * 8}\n"
        assert far.stats().bytes_sent < 4 * 4_000_000
