"""One data set gives the same records, rows and resumed order from every store."""

import gzip
from itertools import accumulate

import pytest

import aioshard
from aioshard.runtime.threads import Threads
from aioshard.sources import Sources
from aioshard.sources.registry import abilities_of
from tests.servers.stores import STORES
from tests.support import Memory, lines, read

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.parametrize("store", STORES, indirect=True),
    pytest.mark.timeout(600),  # The `hadoop` command starts a JVM for each call.
]

SHARDS = [
    [[f"{s}-{n}", "é" * (n * 7 % 90)] for n in range(count)] for s, count in enumerate([700, 300])
]
ROWS = [row for shard in SHARDS for row in shard]
TEXTS = {f"t-{s:05}-of-00002": lines(map("\t".join, rows)) for s, rows in enumerate(SHARDS)}
FILES = {f"{stem}.tsv": text for stem, text in TEXTS.items()}


def lineidx(text):
    return lines(accumulate(map(len, text.splitlines(keepends=True)[:-1]), initial=0))


def fill(store, files):
    for name, data in files.items():
        store.put(f"set/{name}", data)
    return {"storage_options": store.storage_options}


async def test_records(store):
    options = fill(store, {f"{name}.gz": gzip.compress(text) for name, text in FILES.items()})
    assert await read(f"{store.url}/set/t@2.tsv.gz", **options) == ROWS
    if "list" not in getattr(store, "cannot", ()):
        store.put("set/_SUCCESS", b"")
        assert await read(f"{store.url}/set", **options) == ROWS


async def test_rows_by_index(store):
    options, spec = fill(store, FILES), f"{store.url}/set/t@2.tsv"
    indexes = {f"{stem}.lineidx": lineidx(text) for stem, text in TEXTS.items()}
    sources = Sources(store.storage_options, None, Threads())
    writable = abilities_of(sources.for_url(spec)).writes
    await sources.aclose()
    if writable:
        written = await aioshard.build_index(spec, **options)
        assert written == [f"{store.url}/set/{name}" for name in indexes]
        assert await read(written, format="whole", **options) == list(indexes.values())
    else:
        fill(store, indexes)
    wanted = [999, 0, 700, 699, 350, 0]
    async with aioshard.open_indexed(spec, missing_index="error", **options) as table:
        assert len(table) == len(ROWS)
        assert await table.get_many(wanted) == [ROWS[number] for number in wanted]


async def test_a_state_from_elsewhere_resumes_the_same_order(store):
    order = {"shuffle": True, "seed": 3, "shuffle_buffer": "16KiB"}
    elsewhere = Memory({f"d/e/{name}": text for name, text in FILES.items()})
    async with aioshard.open("mem://d/e/t@2.tsv", **elsewhere.options, **order) as reader:
        first = await anext(reader.batches(400))
        state = reader.state_dict()
        rest = [row async for row in reader]
    assert first + rest != ROWS
    assert sorted(first + rest) == sorted(ROWS)
    options = fill(store, FILES)
    assert await read(f"{store.url}/set/t@2.tsv", state=state, **order, **options) == rest
