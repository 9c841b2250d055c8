"""A large call on a remote table, whose rows are checked and decoded as they arrive."""

import asyncio
import gc
import random

import pytest

import aioshard
from tests.support import settle, write
from tests.table.test_table import indexed, rows

pytestmark = pytest.mark.anyio

SIZES = {"a": 2500, "b": 0, "c": 1024, "d": 1500}
ROWS = [row for name, size in SIZES.items() for row in rows(size, name, width=2000)]
LABELS = [row for name, size in SIZES.items() for row in rows(size, name)]
# Out of order, and with one row so often that its repeats span several runs.
ASKED = random.Random(0).sample([*range(len(ROWS)), *[7] * 2100], len(ROWS) + 2100)


def fill(far, kind="lineidx"):
    for name, size in SIZES.items():
        write(far.folder, indexed(name, rows(size, name, width=2000), kind))
        write(far.folder, indexed(f"{name}.label", rows(size, name), kind))
    return f"{far.url}/?.tsv"


@pytest.mark.parametrize("kind", ["lineidx", "lineidx.8b"])
async def test_rows_and_their_companions_come_in_the_order_asked(far, kind):
    spec, wanted = fill(far, kind), [(ROWS[row], LABELS[row]) for row in ASKED]
    options = {"storage_options": far.storage_options, "companions": ["label"]}
    far.inject("cut", rate=0.1)
    async with aioshard.open_indexed(spec, **options) as table:
        many, few = await asyncio.gather(table.get_many(ASKED), table.get_many(ASKED[:3]))
    assert (many, few) == (wanted, wanted[:3])
    with aioshard.sync.open_indexed(spec, **options) as table:
        assert table.get_many(ASKED) == wanted


async def test_a_damaged_row_late_in_the_call_names_its_place(far):
    spec, path = fill(far), far.folder / "d.tsv"
    data = path.read_bytes()
    path.write_bytes(data.replace(b"d1400\t", b"d14\xff0\t"))
    async with aioshard.open_indexed(spec, storage_options=far.storage_options) as table:
        with pytest.raises(aioshard.CorruptError, match="row 1400") as caught:
            await table.get_many(ASKED)
        assert (caught.value.url, caught.value.offset) == (
            f"{far.url}/d.tsv",
            data.index(b"d1400\t"),
        )
        assert await table.get_many(range(3000)) == ROWS[:3000]


@pytest.mark.parametrize("way", ["cancel", "close"])
async def test_leaving_midway_ends_the_requests_and_frees_the_slot(far, caplog, way):
    spec, options = fill(far), {"storage_options": far.storage_options, "concurrency": 1}
    async with asyncio.timeout(30), aioshard.Client(**options) as client:
        table, other = await client.open_indexed(spec), await client.open_indexed(spec)
        tasks, before = asyncio.all_tasks(), table.stats.bytes
        call = asyncio.create_task(table.get_many(ASKED))
        while table.stats.bytes < before + (3 << 20):
            await asyncio.sleep(0)
        if way == "cancel":
            call.cancel()
        else:
            await table.aclose()
        with pytest.raises(asyncio.CancelledError if way == "cancel" else RuntimeError):
            await call
        assert await settle(lambda: table.stats.bytes) < before + len(ROWS) * 2000
        assert asyncio.all_tasks() <= tasks
        assert await other.get_many(range(3000)) == ROWS[:3000]
    gc.collect()
    assert caplog.text == ""
