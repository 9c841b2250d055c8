import sys

import pytest

import aioshard
from aioshard import Shard, SpecError
from aioshard.runtime.threads import Threads
from aioshard.sources import Sources
from tests.sources.scripted import LINES, everything_in, read, stored

pytestmark = pytest.mark.anyio


class Memory:
    closed = 0

    def __init__(self, content=b"default\n"):
        self.content = content

    async def stat(self, url):
        return Shard(url, size=len(self.content))

    async def scan(self, directory, *, prefix, recursive):
        yield []

    async def read(self, shard, start, stop):
        yield self.content[start:stop]

    async def aclose(self):
        Memory.closed += 1


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"secrte": "planted"}, "secrte"),
        ({"header": {"x": "planted"}}, "header"),
        ({"s3": {"headers": {"x": "planted"}}}, "headers"),
        ({"s3://b/": {"client_kwargs": {"secrte": "planted"}}}, "secrte"),
        ({"anon": "planted"}, "anon"),
        ({"https": {"token": b"planted"}}, "token"),
    ],
)
def test_a_wrong_option_fails_at_the_call_and_hides_its_value(options, name):
    with pytest.raises(SpecError, match=f"'{name}'") as caught:
        aioshard.Client(storage_options=options)
    assert "planted" not in everything_in(caught.value)


async def test_the_longest_prefix_wins(serve):
    server = serve(stored)
    options = {
        "headers": {"x-flat": "yes"},
        "token": "flat",
        f"{server.url}/a/b": {"token": "long"},
        f"{server.url}/a": {"token": "short"},
        server.url[:-1]: {"token": "another port's"},
        "http": {"token": "scheme"},
    }
    await read([f"{server.url}/{path}" for path in ("a/b1", "a/c", "z")], options)
    seen = {(r.target, r.headers["authorization"], r.headers["x-flat"]) for r in server.requests}
    tokens = {"/a/b1": "long", "/a/c": "short", "/z": "scheme"}
    assert seen == {(path, f"Bearer {token}", "yes") for path, token in tokens.items()}


async def test_a_session_token_stays_with_its_key(serve):
    server = serve(stored)
    options = {"endpoint_url": server.url, "key": "id", "secret": "word", "token": "session"}
    options["s3://other"] = {"key": "another", "secret": "word"}
    await read([f"{server.url}/web", "s3a://other/a", "s3://others/a"], options)
    assert {r.target for r in server.requests if "session" in str(r)} == {"/others/a"}


async def test_an_unknown_scheme():
    with pytest.raises(SpecError, match="unknown scheme 'nope'"):
        await read("nope://a/b")


async def test_a_missing_extra(monkeypatch, serve):
    monkeypatch.setitem(sys.modules, "aiobotocore", None)
    with pytest.raises(SpecError, match=r"aioshard\[s3\]"):
        await read("s3://bucket/a", {"endpoint_url": serve(stored).url})


async def test_a_given_source_wins_and_stays_open(monkeypatch):
    monkeypatch.setattr(Memory, "closed", 0)
    async with aioshard.open("file:///a", sources={"file": Memory(b"mine\n")}) as reader:
        assert [line async for line in reader] == ["mine"]
    assert Memory.closed == 0


async def test_entry_points_add_and_replace_stores(tmp_path, monkeypatch, serve):
    (info := tmp_path / "plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    entries = f"[aioshard.sources]\nmem = {__name__}:Memory\nhttp = {__name__}:Memory\n"
    (info / "entry_points.txt").write_text(entries)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(Memory, "closed", 0)
    options = {"key": "flat", "mem": {"content": LINES}}
    assert await read(["mem://b/a", f"{serve(stored).url}/a"], options) == LINES + b"default\n"
    assert Memory.closed == 2


def test_azure_servers_that_the_environment_names_do_not_share_cached_blocks(monkeypatch):
    sources, identities = Sources(None, None, Threads()), set()
    for port in 1, 2:
        monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_URL", f"http://127.0.0.1:{port}/account")
        identities.add(sources.identity("az://container/a"))
    assert len(identities) == 2
