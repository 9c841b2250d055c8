import ast
from contextlib import aclosing
from functools import partial

import pytest

import aioshard
from aioshard.testing import check_source
from examples.sqlite_store import SqliteStore
from tests.examples.test_examples import EXAMPLES, run

pytestmark = pytest.mark.anyio


@pytest.fixture
async def store():
    async with aclosing(SqliteStore(":memory:")) as store:
        yield store


async def test_it_conforms(store):
    async def put(key, data):
        await store.put(f"sqlite://top/{key}", data, overwrite=True)

    report = await check_source("sqlite://top", put, sources={"sqlite": store}, many=20)
    assert report, str(report)
    assert "writes" in report.passed


async def test_shards_larger_than_a_part_are_written_with_indexes(store):
    rows, spec = [[str(number), "x" * 10_000] for number in range(2000)], "sqlite://top/t@2.tsv"
    async with aioshard.Client(sources={"sqlite": store}, memory="16MiB") as client:
        create = partial(client.create, spec, index=True)
        async with create() as writer:
            await writer.write_many(rows)
        assert all(shard.size > 8 << 20 for shard in writer.shards)
        async with client.open(spec) as reader:
            assert [row async for row in reader] == rows[::2] + rows[1::2]
        async with client.open_indexed(spec, missing_index="error") as table:
            assert await table.get_many([1999, 1]) == [rows[1999], rows[2]]
        with pytest.raises(aioshard.ExistsError):
            await create()


def test_it_runs(tmp_path):
    result = run("sqlite_store.py", tmp_path / "files.db")
    assert (result.stdout, result.stderr) == ("10 ['8', '64']\n", "")


def test_it_is_short_and_imports_only_public_names():
    text = (EXAMPLES / "sqlite_store.py").read_text()
    assert len(text.splitlines()) < 100
    imports = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.ImportFrom)]
    ours = [node for node in imports if node.module.startswith("aioshard")]
    assert {node.module for node in ours} == {"aioshard"}
    assert {name.name for node in ours for name in node.names} <= set(aioshard.__all__)
