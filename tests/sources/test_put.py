import asyncio
import base64
import errno
import hashlib
import os
import stat
import threading

import pytest

import aioshard
from aioshard import AccessError, ExistsError, NotFoundError, SpecError, UnavailableError
from aioshard.runtime.threads import Threads
from aioshard.sources.local import LocalSource
from tests.sources.scripted import LINES, everything_in, joined, reply, s3_error
from tests.sources.test_s3 import NAMES, options_for

pytestmark = pytest.mark.anyio

URL = "s3://bucket/a"


def failing(number):
    def fail(*_, **__):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.fixture(params=["disk", "disk without links", "minio"])
def place(request, tmp_path, monkeypatch):
    """An empty folder's URL, and its storage options."""
    if request.param == "minio":
        bucket = request.getfixturevalue("bucket")
        return bucket.url, bucket.storage_options
    if request.param == "disk without links":
        monkeypatch.setattr(os, "link", failing(errno.EPERM))
    return f"file://{tmp_path}", None


async def content(source, url):
    return await joined(source.read(await source.stat(url), 0, None))


@pytest.mark.parametrize("size", [0, 100, 17 << 20])
async def test_a_name_is_replaced_only_with_overwrite(place, source_for, size):
    source, url, data = source_for(*place), f"{place[0]}/new/folder/a", os.urandom(size)
    await source.put(url, data, overwrite=False)
    with pytest.raises(ExistsError, match="overwrite") as raised:
        await source.put(url, data + b"2", overwrite=False)
    assert raised.value.url == url
    assert await content(source, url) == data
    await source.put(url, data + b"3", overwrite=True)
    assert await content(source, url) == data + b"3"


async def test_one_of_many_racing_writers_wins(place, source_for, tmp_path):
    source, url = source_for(*place), f"{place[0]}/a"
    puts = [source.put(url, b"%d" % number * 1000, overwrite=False) for number in range(10)]
    results = await asyncio.gather(*puts, return_exceptions=True)
    assert sum(isinstance(result, ExistsError) for result in results) == 9
    assert await content(source, url) == b"%d" % results.index(None) * 1000
    assert not list(tmp_path.glob(".*"))


async def test_names_are_literal(place, source_for):
    source, names = source_for(*place), [*NAMES, "n" * 255]
    for name in names:
        await source.put(f"{place[0]}/{name}", name.encode(), overwrite=False)
    shards = await aioshard.ls(f"{place[0]}/", storage_options=place[1])
    assert [shard.name for shard in shards] == sorted(names)


async def test_a_folder_is_no_target(place, source_for):
    for url in place[0], f"{place[0]}/new/":
        with pytest.raises(SpecError, match="folder"):
            await source_for(*place).put(url, LINES, overwrite=True)


async def test_a_pipe_is_not_replaced(tmp_path, source_for):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(SpecError, match="pipe"):
        await source_for("/").put(str(pipe), LINES, overwrite=True)
    assert pipe.is_fifo()


async def test_a_file_in_the_place_of_a_folder(tmp_path, source_for):
    (tmp_path / "a").touch()
    with pytest.raises(NotFoundError, match="Not a directory"):
        await source_for("/").put(f"{tmp_path}/a/b", LINES, overwrite=False)


async def test_a_bare_name_gets_the_permissions_of_the_umask(tmp_path, source_for, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = os.umask(0o027)
    try:
        await source_for("/").put("a", LINES, overwrite=False)
    finally:
        os.umask(before)
    assert stat.S_IMODE((tmp_path / "a").stat().st_mode) == 0o640


@pytest.mark.parametrize(
    ("step", "number", "error", "advice"),
    [
        ("fsync", errno.ENOSPC, AccessError, "No space.*has room"),
        ("fsync", errno.EIO, UnavailableError, "Input/output"),
        ("makedirs", errno.EROFS, AccessError, "Read-only.*writable"),
        ("replace", errno.EACCES, AccessError, "may write"),
    ],
)
async def test_a_failure_leaves_only_the_old_file(
    tmp_path, source_for, monkeypatch, step, number, error, advice
):
    (path := tmp_path / "a").write_bytes(b"old")
    source = source_for("/")
    monkeypatch.setattr(os, step, failing(number))
    with pytest.raises(error, match=advice):
        await source.put(str(path), LINES, overwrite=True)
    assert (os.listdir(tmp_path), path.read_bytes()) == (["a"], b"old")


async def test_a_cancelled_write_is_never_seen(tmp_path, monkeypatch):
    threads, both = Threads(), threading.Barrier(2, timeout=60)
    monkeypatch.setattr(os, "fsync", lambda _: (both.wait(), both.wait()))
    put = asyncio.create_task(LocalSource({}, threads).put(f"{tmp_path}/a", LINES, overwrite=False))
    await threads.run(both.wait)
    assert len(os.listdir(tmp_path)) == 1
    assert await aioshard.ls(f"{tmp_path}/*", missing_ok=True) == []
    put.cancel()
    await asyncio.wait([put])
    both.wait()
    await threads.aclose()
    assert os.listdir(tmp_path) == []


async def test_minio_refuses(bucket, source_for):
    source = source_for(bucket.url, bucket.storage_options)
    with pytest.raises(NotFoundError, match="NoSuchBucket"):
        await source.put(f"{bucket.url}-not/a", LINES, overwrite=False)
    source = source_for(bucket.url, bucket.storage_options | {"secret": "mistaken"})
    with pytest.raises(AccessError, match="SignatureDoesNotMatch") as raised:
        await source.put(f"{bucket.url}/a", bytes(8 << 20), overwrite=False)
    assert "mistaken" not in everything_in(raised.value)


@pytest.mark.parametrize(
    ("status", "code", "error"),
    [
        (409, "ConditionalRequestConflict", UnavailableError),
        (503, "SlowDown", UnavailableError),
        (501, "NotImplemented", AccessError),
    ],
)
async def test_one_attempt_is_classified(serve, source_for, status, code, error):
    server = serve(lambda _: s3_error(status, code))
    with pytest.raises(error, match=str(status)):
        await source_for(URL, options_for(server)).put(URL, LINES, overwrite=False)
    assert len(server.requests) == 1


async def test_a_connection_that_still_owes_a_body_is_not_used_again(serve, source_for):
    server = serve(lambda _: s3_error(412, "PreconditionFailed"))
    source = source_for(URL, options_for(server))
    for _ in range(2):
        with pytest.raises(ExistsError):
            await source.put(URL, bytes(1 << 20), overwrite=False)
    assert [request.number for request in server.requests] == [0, 0]


async def test_options_apply_over_tls_and_in_the_buckets_region(serve, source_for, authority):
    def answer(request):
        if "/eu-north-1/" in request.headers["authorization"]:
            return reply(200)
        return s3_error(301, "PermanentRedirect", x_amz_bucket_region="eu-north-1")

    server = serve(answer, authority.context())
    encryption = {"SSECustomerAlgorithm": "AES256", "SSECustomerKey": "k" * 32}
    options = options_for(
        server, verify=authority.bundle, requester_pays=True, s3_additional_kwargs=encryption
    )
    await source_for(URL, options).put(URL, LINES, overwrite=False)
    _, request = server.requests
    assert (request.method, request.target, request.body) == ("PUT", "/bucket/a", LINES)
    wanted = {
        "if-none-match": "*",
        "content-md5": base64.b64encode(hashlib.md5(LINES).digest()).decode(),
        "x-amz-request-payer": "requester",
        "x-amz-server-side-encryption-customer-key": base64.b64encode(b"k" * 32).decode(),
    }
    assert wanted.items() <= request.headers.items()
