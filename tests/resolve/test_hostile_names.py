"""Names are data: they lead to no other folder, header, host or local file."""

import json
from types import SimpleNamespace

import pytest

from aioshard import AccessError, AioshardError, Manifest, Shard, SpecError, sync
from aioshard.compat.tsv import load_list_file
from tests.formats import framing
from tests.servers import need_package
from tests.servers.stores import BY_SDK
from tests.sources import conftest
from tests.sources.scripted import LINES, ONCE, reply, stored
from tests.support import Memory, write

authority, serve = conftest.authority, conftest.serve

BREAK = "a\r\nx-evil: 1"
OUTSIDE = ["../up.tsv", "a/../../up.tsv", "/../up.tsv", "a//../../up.tsv"]


def files_in(folder):
    return sorted(str(p.relative_to(folder)) for p in folder.rglob("*") if p.is_file())


@pytest.mark.parametrize("key", OUTSIDE)
def test_a_key_puts_no_index_outside_the_target(tmp_path, key):
    options = Memory({f"data/{key}": b"a\n"}).options
    shard = Shard(f"mem://data/{key}", name=key)
    with pytest.raises(SpecError, match="outside"):
        sync.build_index(shard, target=tmp_path / "in" / "dexes", **options)
    write(tmp_path, {"in/up.lineidx": b"0\n", "in/dexes/other": b""})
    with pytest.raises(SpecError, match="outside"):
        sync.open_indexed(shard, index=tmp_path / "in" / "dexes", **options)
    assert files_in(tmp_path) == ["in/dexes/other", "in/up.lineidx"]


def test_an_absolute_name_stays_within_the_target(tmp_path):
    name = f"{tmp_path}/up.tsv"
    options = Memory({"a.tsv": b"a\n"}).options
    sync.build_index(Shard("mem://a.tsv", name=name), target=tmp_path / "in", **options)
    assert files_in(tmp_path) == [f"in{tmp_path}/up.lineidx"]


def test_tar_members_are_never_extracted_or_followed(tmp_path, monkeypatch):
    write(tmp_path, {"in/private": b"private"})
    monkeypatch.chdir(tmp_path / "in")
    link = framing.member("link.txt", type=b"2", linkname="private")
    members = [framing.member(name, b"x") for name in ("../a.txt", f"{tmp_path}/b.txt")]
    write(tmp_path, {"a.tar": b"".join([link, *members, bytes(1024)])})
    assert [sample["txt"] for sample in sync.open(tmp_path / "a.tar")] == [b"x", b"x"]
    assert files_in(tmp_path) == ["a.tar", "in/private"]


def test_the_cache_keeps_to_its_folder(tmp_path):
    options = Memory({f"data/{key}": b"a\n" for key in OUTSIDE}).options
    shards = [Shard(f"mem://data/{key}", name=key) for key in OUTSIDE]
    assert len(list(sync.open(shards, cache=tmp_path / "a/b/c", **options))) == len(OUTSIDE)
    assert {name[:6] for name in files_in(tmp_path)} == {"a/b/c/"}


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_no_line_end_stays_in_a_list_file_s_names(tmp_path, end):
    write(tmp_path, {"list": f"a.tsv{end}b.tsv{end}".encode()})
    assert load_list_file(tmp_path / "list") == ["a.tsv", "b.tsv"]


LOCAL = ["", "file://", "FILE://", "file://localhost", "local://"]
WRAPPED = ["simplecache://", "blockcache://", "filecache://", "dir://", "asyncwrapper://", "zip://"]


@pytest.mark.parametrize("start", [*LOCAL, *WRAPPED, "wrapped://", "zip://a::file://"])
def test_a_remote_manifest_names_no_local_file(tmp_path, async_fsspec, start):
    write(tmp_path, {"private": b"private\n"})
    url = f"{start}{tmp_path}/private"
    counted = {"aioshard_manifest": 1, "shards": [{"url": url, "size": 8}]}
    for text in (url, json.dumps([{"prefix": url[:3]}, url[3:]]), json.dumps(counted)):
        with pytest.raises(SpecError, match="remote manifest"):
            sync.ls(Manifest("mem://b/m"), **Memory({"b/m": text.encode()}).options)


def test_a_remote_manifest_cannot_use_the_hadoop_command_s_default_file_system():
    options = Memory({"b/m": b"hdfs:///private"}).options
    with pytest.raises(SpecError, match="remote manifest"):
        sync.ls(Manifest("mem://b/m"), storage_options={"hadoop_bin": "absent"}, **options)


def test_a_remote_manifest_names_other_stores():
    need_package("fsspec")
    urls = ["mem://c/a", "own://a", "gs://b/a", "hf://datasets/a/b/c", "sftp://127.0.0.1/a"]
    manifest = {"aioshard_manifest": 1, "shards": [{"url": url, "size": 1} for url in urls]}
    store = Memory({"b/m": json.dumps(manifest).encode()})
    shards = sync.ls(Manifest("mem://b/m"), sources={"mem": store, "own": store})
    assert [shard.url for shard in shards] == urls


@pytest.fixture(params=["http", "s3", "s3-sdk", "az", "gs", "webhdfs"])
def way(request):
    """Gives a store's URL and options for a server, with the token that it is to send."""
    name = request.param
    for package in {"s3": ["aiobotocore"], "we": ["hdfs"]}.get(name[:2], []):
        need_package(package)

    def at(server, token="planted", **more):
        s3 = {"endpoint_url": server.url, "key": "planted", "secret": "planted", "token": token}
        hdfs = "swebhdfs" if server.context else "webhdfs"
        url, options = {
            "http": (server.url, {"token": token}),
            "s3": ("s3://bucket", s3),
            "s3-sdk": ("s3://bucket", s3 | BY_SDK),
            "az": ("az://box", {"account_host": f"{server.url}/acct", "sas_token": token}),
            "gs": ("gs://bucket", {"endpoint_url": server.url, "token": token}),
            "webhdfs": (f"{hdfs}://{server.netloc}", {"token": token}),
        }[name]
        client = {"storage_options": options | more, "retry": ONCE}
        return SimpleNamespace(name=name, url=url, options=client)

    return at


def use(store, name="a.txt", version='"v1"'):
    """The errors of a look-up, a listing, a read and a write. One client makes them all."""
    url = f"{store.url}/{name}"

    def put():
        with client.create(url, format="raw", overwrite=True) as writer:
            writer.write(b"a\n")

    actions = [
        lambda: client.ls(Shard(url)),
        lambda: list(client.open(Shard(url, size=len(LINES), version=version))),
        *([] if store.name == "http" else [lambda: client.ls(f"{url}/"), put]),
    ]
    errors = []
    with sync.Client(**store.options) as client:
        for action in actions:
            try:
                action()
            except AioshardError as error:
                errors.append(error)
            else:
                errors.append(None)
    return errors


def test_a_line_end_never_reaches_a_header(way, serve):
    server = serve(lambda _: reply(404))
    with pytest.raises(SpecError, match="one line"):
        use(way(server, BREAK))
    assert all(isinstance(error, SpecError) for error in use(way(server, lambda: BREAK)))
    assert not server.requests
    for name in (BREAK, f"a?sig={BREAK}", f"a?delegation={BREAK}", "a\nx-evil: 1"):
        use(way(server), name)
    use(way(server), version=f'"{BREAK}"')
    assert server.requests
    assert "evil" not in str([request.headers for request in server.requests])


def test_credentials_follow_no_redirect(way, serve):
    other = serve(stored)
    server = serve(lambda _: reply(307, location=f"{other.url}/elsewhere?a=b"))
    use(way(server))
    assert all("planted" in str(request) for request in server.requests)
    assert server.requests
    assert "planted" not in str(other.requests)


@pytest.mark.parametrize("fault", ["issuer", "name"])
def test_a_wrong_certificate_stops_every_request(way, serve, authority, fault):
    server = serve(stored, authority.context("127.0.0.1" if fault == "issuer" else "other.invalid"))
    for error in use(way(server, **({} if fault == "issuer" else {"verify": authority.bundle}))):
        assert isinstance(error, AccessError)
        assert "certificate" in str(error)
    assert not server.requests


def test_a_datanode_s_certificate_is_checked_too(serve, authority):
    need_package("hdfs")
    datanode = serve(stored, authority.context("other.invalid"))
    file = {"type": "FILE", "length": len(LINES), "modificationTime": 1}
    status = {"FileStatus": file, "FileStatuses": {"FileStatus": []}}

    def answer(request):
        if "op=OPEN" in request.target or "op=CREATE" in request.target:
            return reply(307, location=f"{datanode.url}/a")
        return reply(200, json.dumps(status).encode())

    url = f"swebhdfs://{serve(answer, authority.context()).netloc}/a.txt"
    with sync.Client(storage_options={"verify": authority.bundle}, retry=ONCE) as client:
        with pytest.raises(AccessError, match="certificate"):
            list(client.open(Shard(url)))
        with (
            pytest.raises(AccessError, match="certificate"),
            client.create(url, overwrite=True) as writer,
        ):
            writer.write("a")
    assert not datanode.requests


BAD_ANSWERS = {
    "nested": b'{"kind":"a","a":' + b"[" * 100_000,
    "encoding": b'<?xml version="1.0" encoding="none"?><EnumerationResults/>',
    "entity": b"<ListBucketResult><Contents><Key>b/&#x110000;</Key><Size>1</Size></Contents>"
    b"</ListBucketResult>",
    "negative": b'{"FileStatuses": {"FileStatus": [{"type": "FILE", "length": -1, '
    b'"modificationTime": 1, "pathSuffix": "a"}]}}',
}


@pytest.mark.parametrize("status", [200, 500])
def test_a_bad_answer_is_one_of_our_errors(way, serve, status):
    server = serve(None)
    store = way(server)
    with sync.Client(**store.options) as client:
        for body in BAD_ANSWERS.values():
            server.answer = lambda _, body=body: reply(status, body)
            with pytest.raises(AioshardError):
                client.ls(f"{store.url}/a.txt/*" if store.name != "http" else Manifest(store.url))
