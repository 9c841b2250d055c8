import http.client
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from random import Random
from urllib.parse import quote, urlsplit

import pytest

from aioshard.testing import FarStore
from aioshard.testing.farserver import folder as folder_module
from tests.servers import need_package

DATA = Random(0).randbytes(100_000)
KEYS = ["a b+c%41#[@é&<.txt", "a-1", "a.x", "a/b/c", "a/b/d", "a/e", "a0", "b-1/x", "b-2", "z/y"]


def put(store, key, data=DATA):
    path = store.folder / key
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def connect(store, timeout=30):
    return closing(http.client.HTTPConnection(urlsplit(store.endpoint).netloc, timeout=timeout))


def ask(store, path="/data/x", method="GET", **headers):
    with connect(store) as connection:
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, path, headers=headers)
        with connection.getresponse() as response:
            return response.status, response.headers, response.read()


def raw_socket(store):
    return socket.create_connection(("127.0.0.1", urlsplit(store.endpoint).port), timeout=30)


def client_arguments(store):
    options = store.storage_options
    return {
        "endpoint_url": options["endpoint_url"],
        "aws_access_key_id": options["key"],
        "aws_secret_access_key": options["secret"],
        "region_name": options["region_name"],
    }


def pages(client, **query):
    return [
        (
            [(entry["Key"], entry["Size"]) for entry in page.get("Contents", [])],
            [entry["Prefix"] for entry in page.get("CommonPrefixes", [])],
        )
        for page in client.get_paginator("list_objects_v2").paginate(**query)
    ]


@pytest.fixture
def store(far):
    put(far, "x")
    return far


@pytest.fixture(scope="module")
def session():
    return need_package("botocore.session").Session()


@pytest.fixture
def s3(far, session):
    with closing(session.create_client("s3", **client_arguments(far))) as client:
        yield client


@pytest.mark.parametrize(
    ("wanted", "start", "stop"),
    [
        ("0-0", 0, 1),
        ("10-19", 10, 20),
        ("99990-", 99_990, 100_000),
        ("99990-200000", 99_990, 100_000),
        ("-7", 99_993, 100_000),
        ("-200000", 0, 100_000),
    ],
)
def test_ranges(store, wanted, start, stop):
    status, headers, body = ask(store, Range=f"bytes={wanted}")
    assert (status, body) == (206, DATA[start:stop])
    assert headers["Content-Range"] == f"bytes {start}-{stop - 1}/100000"


@pytest.mark.parametrize("wanted", ["bytes=5-2", "bytes=-", "bytes=0-1,4-5", "rows=1-2"])
def test_an_invalid_range_is_ignored(store, wanted):
    assert ask(store, Range=wanted)[::2] == (200, DATA)


def test_an_empty_object_has_no_first_byte(far):
    put(far, "x", b"")
    assert ask(far)[::2] == ask(far, Range="bytes=-5")[::2] == (200, b"")
    assert ask(far, Range="bytes=0-")[0] == 416


@pytest.mark.parametrize(
    ("request_", "status", "code"),
    [
        ({"path": "/data/y"}, 404, "NoSuchKey"),
        ({"path": "/data/x/y"}, 404, "NoSuchKey"),
        ({"path": "/other/x"}, 404, "NoSuchBucket"),
        ({"Range": "bytes=100000-"}, 416, "InvalidRange"),
        ({"If_Match": '"other"'}, 412, "PreconditionFailed"),
        ({"method": "DELETE"}, 405, "MethodNotAllowed"),
        ({"path": "/data/%ff"}, 400, "InvalidRequest"),
        ({"path": "/data?list-type=2&continuation-token=*"}, 400, "InvalidArgument"),
        ({"path": "/data?list-type=2&max-keys=-1"}, 400, "InvalidArgument"),
    ],
)
def test_errors(store, request_, status, code):
    answer, _, body = ask(store, **request_)
    assert answer == status
    assert f"<Code>{code}</Code>".encode() in body


def test_a_changed_file_is_a_new_version(store, s3):
    etag = s3.head_object(Bucket="data", Key="x")["ETag"]
    assert s3.list_objects_v2(Bucket="data")["Contents"][0]["ETag"] == etag
    assert ask(store, If_Match=etag)[0] == 200
    put(store, "new", DATA[::-1])
    (store.folder / "new").replace(store.folder / "x")
    put(store, "y", b"")
    assert ask(store, If_Match=etag)[0] == 412
    assert ask(store)[2] == DATA[::-1]
    assert pages(s3, Bucket="data") == [([("x", 100_000), ("y", 0)], [])]


def test_remembered_names_give_way_to_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(folder_module, "_SETTLED_AFTER", -1)
    folder = folder_module.Folder(str(tmp_path))
    (tmp_path / "a").touch()
    assert [key for key, _ in folder.scan("", "", "")] == ["a"]
    time.sleep(0.05)  # A tick of the file system's clock.
    (tmp_path / "b").touch()
    (tmp_path / "a").write_bytes(b"abc")
    assert [(key, s.st_size) for key, s in folder.scan("", "", "")] == [("a", 3), ("b", 0)]


def test_only_regular_files_inside_the_folder_are_served(tmp_path):
    (tmp_path / "private").write_text("private")
    served = tmp_path / "served"
    (served / "sub").mkdir(parents=True)
    (served / "link").symlink_to(tmp_path / "private")
    (served / "up").symlink_to(tmp_path)
    os.mkfifo(served / "pipe")
    keys = ["../private", "sub/../../private", "%2e%2e%2fprivate", str(tmp_path / "private")]
    with FarStore(served) as store:
        for key in [*keys, "link", "up/private", "pipe", "sub", "sub/", "a%00", "n" * 300]:
            assert ask(store, f"/data/{key}")[0] == 404, key
        for prefix in ["", "../", "up/", quote(f"{tmp_path}/")]:
            listing = ask(store, f"/data?list-type=2&delimiter=/&prefix={prefix}")[2]
            assert b"<KeyCount>0</KeyCount>" in listing


def test_listings_match_minio(far, s3, minio, bucket):
    for key in KEYS:
        put(far, key, key.encode())
        bucket.put(key, key.encode())
    for query in [
        {},
        {"MaxKeys": 3},
        {"Prefix": "a"},
        {"Prefix": "a b+"},
        {"Prefix": "a/b/"},
        {"Prefix": "nothing/"},
        {"StartAfter": "a/b/c"},
        {"Delimiter": "/"},
        {"Delimiter": "/", "MaxKeys": 2},
        {"Delimiter": "/", "Prefix": "a/"},
        {"Delimiter": "-"},
    ]:
        expected = pages(minio.client, Bucket=bucket.name, **query)
        assert pages(s3, Bucket="data", **query) == expected, query


@pytest.mark.anyio
async def test_aiobotocore_lists_and_reads(tmp_path):
    session = need_package("aiobotocore.session").get_session()
    with FarStore(tmp_path, page_size=3) as store:
        for key in KEYS:
            put(store, key, key.encode())
        async with session.create_client("s3", **client_arguments(store)) as client:
            listing = client.get_paginator("list_objects_v2").paginate(Bucket="data")
            assert [entry["Key"] async for page in listing for entry in page["Contents"]] == KEYS
            assert store.stats().lists == 4
            reply = await client.get_object(Bucket="data", Key=KEYS[0], Range="bytes=2-")
            async with reply["Body"]:
                assert await reply["Body"].read() == KEYS[0].encode()[2:]


def test_obstore_lists_and_reads(tmp_path):
    stores = need_package("obstore.store")
    with FarStore(tmp_path, page_size=1) as store:
        put(store, "a/é &")
        put(store, "b")
        peer = stores.S3Store(
            "data",
            endpoint=store.endpoint,
            skip_signature=True,
            client_options={"allow_http": True},
        )
        assert [entry["path"] for entry in peer.list().collect()] == ["a/é &", "b"]
        assert peer.get_range("a/é &", start=5, end=50).to_bytes() == DATA[5:50]


def test_requests_may_arrive_in_pieces_or_together(store):
    put(store, "y", b"tail")
    requests = b"HEAD /data/x HTTP/1.1\r\n\r\nGET /data/y HTTP/1.1\r\nConnection: close\r\n\r\n"
    with raw_socket(store) as sock, sock.makefile("rb") as replies:
        sock.sendall(requests[:23])
        assert store.stats().requests == 0
        sock.sendall(requests[23:])
        first, second, body = replies.read().split(b"\r\n\r\n")
    assert b"Content-Length: 100000" in first
    assert second.startswith(b"HTTP/1.1 200")
    assert body == b"tail"


def test_a_client_that_does_not_read_holds_up_nobody(store):
    large = DATA * 400
    put(store, "large", large)
    with connect(store) as slow:
        slow.request("GET", "/data/large")
        with slow.getresponse() as response:
            assert ask(store)[2] == DATA
            assert store.stats().peak_in_flight == 2
            assert response.read() == large


def test_a_file_shortened_in_mid_reply_cuts_it(store):
    put(store, "large", DATA * 400)
    with connect(store) as connection:
        connection.request("GET", "/data/large")
        with connection.getresponse() as response:
            put(store, "large", b"")
            with pytest.raises(http.client.IncompleteRead):
                response.read()


@pytest.mark.parametrize(
    ("settings", "clients"),
    [
        ({"first_byte": 0.2}, 1),
        ({"first_byte": 0.1, "connect": 0.1}, 1),
        ({"connection_rate": 5e5}, 1),
        ({"connection_rate": "1MB", "link_rate": "2MB"}, 4),
    ],
)
def test_delays_and_rates_are_never_beaten(tmp_path, settings, clients):
    with FarStore(tmp_path, **settings) as store, ThreadPoolExecutor(clients) as pool:
        put(store, "x")
        began = time.monotonic()
        assert list(pool.map(lambda _: ask(store)[2], range(clients))) == [DATA] * clients
        assert time.monotonic() - began >= 0.2


def test_slow_down(store):
    store.inject("503", times=1, retry_after=2)
    status, headers, body = ask(store)
    assert (status, headers["Retry-After"]) == (503, "2")
    assert b"<Code>SlowDown</Code>" in body
    assert ask(store)[0] == 200


def test_cut(store):
    store.inject("cut")
    with pytest.raises(http.client.IncompleteRead) as caught:
        ask(store, Range="bytes=100-199")
    assert caught.value.partial == DATA[100:150]


@pytest.mark.parametrize(("at", "sent"), [("head", 0), ("body", 50_000)])
def test_reset(store, at, sent):
    store.inject("reset", at=at)
    with raw_socket(store) as sock, sock.makefile("rb") as reply:
        sock.sendall(b"GET /data/x HTTP/1.1\r\n\r\n")
        with pytest.raises(ConnectionResetError):
            reply.read()
    assert store.stats().bytes_sent == sent


@pytest.mark.parametrize("at", ["head", "body"])
def test_a_stall_lasts_until_the_client_leaves(store, at):
    store.inject("stall", at=at, times=1)
    with raw_socket(store) as sock:
        sock.sendall(b"GET /data/x HTTP/1.1\r\n\r\n")
        received = b""
        while at == "body" and not received.endswith(DATA[:50_000]):
            received += sock.recv(1 << 20)
        sock.settimeout(0.2)
        with pytest.raises(TimeoutError):
            sock.recv(1)
        assert store.stats().open_connections == 1
    assert store.stats().open_connections == 0
    assert ask(store)[2] == DATA


@pytest.mark.parametrize(("kind", "at"), [("straggler", "head"), ("stall", "body")])
def test_a_late_reply_is_whole(store, kind, at):
    store.inject(kind, at=at, seconds=0.2)
    began = time.monotonic()
    assert ask(store)[2] == DATA
    assert time.monotonic() - began >= 0.2


def test_ignore_range_waits_for_a_range(store):
    store.inject("ignore_range", times=1)
    ask(store)
    assert ask(store, Range="bytes=1-2")[::2] == (200, DATA)
    assert ask(store, Range="bytes=1-2")[::2] == (206, DATA[1:3])


def test_empty_pages(store, s3):
    store.inject("empty_page", times=3)
    assert pages(s3, Bucket="data") == [([], [])] * 3 + [([("x", 100_000)], [])]


def test_faults_choose_their_requests(store):
    put(store, "y")
    store.inject("503", match="y", on="head")
    store.inject("503", match="sub/", on="list")
    assert ask(store, "/data/y", "HEAD")[0] == 503
    assert ask(store, "/data?list-type=2&prefix=sub%2F")[0] == 503
    assert ask(store, "/data/y")[0] == ask(store, "/data/x", "HEAD")[0] == 200
    store.heal()
    assert ask(store, "/data/y", "HEAD")[0] == 200


def test_the_seed_fixes_the_faults(tmp_path):
    def statuses(seed):
        with FarStore(tmp_path, seed=seed) as store:
            store.inject("503", rate=0.25)
            return [ask(store)[0] for _ in range(100)]

    first = statuses(1)
    assert 15 < first.count(503) < 35
    assert statuses(1) == first != statuses(2)


def test_stats(store):
    store.inject("503", on="head")
    with connect(store) as connection:
        for method, path in [("GET", "/x"), ("GET", "/x"), ("HEAD", "/x"), ("GET", "?list-type=2")]:
            connection.request(method, f"/data{path}")
            connection.getresponse().read()
        stats = store.stats()
        assert (stats.requests, stats.gets, stats.heads, stats.lists) == (4, 2, 1, 1)
        assert (stats.bytes_sent, stats.faults) == (200_000, 1)
        assert (stats.connections, stats.peak_in_flight) == (1, 1)
        assert stats.cpu_seconds > 0
        store.reset_stats()
        stats = store.stats()
        assert (stats.requests, stats.connections, stats.open_connections) == (0, 0, 1)


def test_wrong_use_is_refused(far, tmp_path):
    with pytest.raises(ValueError, match="link_rate"):
        FarStore(tmp_path, link_rate=0)
    with pytest.raises(NotADirectoryError):
        FarStore(tmp_path / "missing").start()
    with pytest.raises(ValueError, match="kind"):
        far.inject("404")
    with pytest.raises(ValueError, match="rate"):
        far.inject("cut", rate=2)
    with pytest.raises(ValueError, match="on must"):
        far.inject("empty_page", on="get")
    far.stop()
    with pytest.raises(RuntimeError, match="not running"):
        far.stats()


def test_the_store_ends_with_its_parent(tmp_path):
    program = (
        "import os, sys, aioshard; assert 'aioshard.testing' not in sys.modules;"
        "from aioshard.testing import FarStore;"
        "store = FarStore(sys.argv[1]).start(); os._exit(7)"
    )
    # The store inherits standard error, so this returns only once the store has ended too.
    done = subprocess.run(
        [sys.executable, "-c", program, tmp_path], capture_output=True, timeout=60
    )
    assert (done.returncode, done.stderr) == (7, b"")
