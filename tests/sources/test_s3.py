import asyncio
import gzip
import subprocess
import sys
from urllib.parse import parse_qs, urlsplit

import pytest

import aioshard
from aioshard import (
    AccessError,
    Directory,
    NotFoundError,
    Shard,
    SpecError,
    UnavailableError,
)
from aioshard.sources.s3.listing import parse_page
from aioshard.sources.transport import pool
from tests.sources.scripted import LINES, ONCE, Last, joined, read, reply, s3_error, stored

pytestmark = pytest.mark.anyio

SHARD = Shard("s3://bucket/a", size=len(LINES))
NAMES = ["a b", "a+b", "a%20b", "take #1", "why?", "whyX", "[1]", "x@2", "é/世界", "a&<'\"", "~=;"]
BY_SDK = {"s3_additional_kwargs": {"ExpectedBucketOwner": "123456789012"}}

both_paths = pytest.mark.parametrize("path", [{}, BY_SDK], ids=["fast", "sdk"])


def options_for(server, **options):
    return {"endpoint_url": server.url, "key": "id", "secret": "word"} | options


def by_sdk(request):
    return "botocore" in request.headers["user-agent"]


def page(*keys, token=None):
    entries = "".join(f"<Contents><Key>{key}</Key><Size>1</Size></Contents>" for key in keys)
    if token:
        entries += "<IsTruncated>true</IsTruncated>"
        entries += f"<NextContinuationToken>{token}</NextContinuationToken>"
    return f"<ListBucketResult>{entries}</ListBucketResult>".encode()


async def test_a_listing_keeps_the_scheme_as_written(bucket):
    bucket.put("d/a", LINES)
    [shard] = await aioshard.ls(f"s3a://{bucket.name}/d/", storage_options=bucket.storage_options)
    assert shard.url == f"s3a://{bucket.name}/d/a"


async def test_minio_accepts_our_own_signatures(bucket, source_for):
    for name in NAMES:
        bucket.put(name, LINES)
    source = source_for(bucket.url, bucket.storage_options)
    for name in NAMES:
        [entry], _ = await source.list_page(
            f"{bucket.url}/", prefix=name, recursive=True, token=None
        )
        assert entry == await source.stat(f"{bucket.url}/{name}")
        assert await joined(source.read(entry, 3, 9)) == LINES[3:9]
    assert source._sdk is None, "the SDK had to come to the rescue"


@both_paths
async def test_failures_in_minio(bucket, source_for, path):
    options = bucket.storage_options | path
    bucket.put("d/a", b"one\n")
    shards = await aioshard.ls(f"{bucket.url}/d/", storage_options=options)
    for wrong in ({"secret": "wrong"}, {"anon": True}):
        with pytest.raises(AccessError):
            await read(f"{bucket.url}/d/a", options | wrong)
    source = source_for(bucket.url, options)
    assert await source.stat(bucket.url) == Directory(f"{bucket.url}/")
    with pytest.raises(NotFoundError):
        await source.stat(f"{bucket.url}/d")
    bucket.minio.client.delete_object(Bucket=bucket.name, Key="d/a")
    for spec in (shards, f"{bucket.url}-absent/*"):
        with pytest.raises(NotFoundError):
            await read(spec, options)


async def test_content_encoding_in_minio(bucket):
    packed = gzip.compress(LINES)
    put = bucket.minio.client.put_object
    put(Bucket=bucket.name, Key="a.txt.gz", Body=packed, ContentEncoding="gzip")
    assert await read(f"{bucket.url}/*.gz", bucket.storage_options) == LINES


@both_paths
async def test_dots_and_slashes_are_sent_as_they_are(serve, path):
    server = serve(stored)
    options = options_for(server, endpoint_url=f"{server.url}/base/", **path)
    assert await read(Shard("s3://bucket//a/../b//./c"), options) == LINES
    assert {request.target for request in server.requests} == {"/base/bucket//a/../b//./c"}


@both_paths
async def test_pages(serve, source_for, path):
    pages = {"": page("a", token="x+/=&amp;"), "x+/=&": page(token="y"), "y": page("b&#38;%41")}

    def answer(request):
        query = parse_qs(urlsplit(request.target).query)
        return reply(200, pages[query.get("continuation-token", [""])[0]])

    source = source_for("s3://bucket/", options_for(serve(answer), **path))

    async def names():
        scan = source.scan("s3://bucket/", prefix="", recursive=True)
        return [shard.name async for entries in scan for shard in entries]

    assert await names() == ["a", "b&%41"]
    for pages["y"] in (
        page("b", token="y"),
        page("b", token="x+/=&amp;"),
        page("b")[:-3],
        page("b").replace(b"<Size>1</Size>", b""),
        page("b").replace(b"<Contents>", b"<IsTruncated>true</IsTruncated><Contents>"),
        b"<html>Welcome</html>",
    ):
        with pytest.raises(UnavailableError):
            await names()


def test_a_listing_in_another_stores_layout():
    body = b"""<?xml version="1.0"?>
    <ListBucketResult xmlns="x"> <Prefix>d/</Prefix> <EncodingType>url</EncodingType>
      <Contents> <Key>d/</Key> <Size>0</Size> </Contents>
      <Contents> <Size>7</Size> <ETag>abc-2</ETag> <Key>d/a+b%2B</Key> </Contents>
      <CommonPrefixes> <Prefix>d/%C3%A9/</Prefix> </CommonPrefixes>
      <IsTruncated>false</IsTruncated>
    </ListBucketResult>
    """
    entries = [Shard("s3://b/d/", size=0), Shard("s3://b/d/a b+", size=7, version='"abc-2"')]
    page, token = parse_page(body, "s3://b/")
    assert (list(page), token) == ([*entries, Directory("s3://b/d/é/")], None)


@pytest.mark.parametrize(
    "refusal",
    [
        s3_error(301, "PermanentRedirect", x_amz_bucket_region="eu-north-1"),
        reply(400, b"<Error><Region>eu-north-1</Region></Error>"),
    ],
)
async def test_a_region_is_remembered(serve, refusal):
    server = serve(lambda r: stored(r) if "/eu-north-1/" in r.headers["authorization"] else refusal)
    async with aioshard.Client(storage_options=options_for(server), retry=ONCE) as client:
        for _ in range(3):
            async with client.open(SHARD, format="byte_lines") as reader:
                assert b"".join([line async for line in reader]) == LINES
    assert [by_sdk(request) for request in server.requests] == [False] * 4


async def test_the_sdk_has_the_last_word_and_then_keeps_the_bucket(serve, source_for):
    server = serve(lambda request: stored(request) if by_sdk(request) else s3_error(403, "Odd"))
    source = source_for(SHARD.url, options_for(server))
    for _ in range(5):
        assert await joined(source.read(SHARD, 0, None)) == LINES
    assert [by_sdk(request) for request in server.requests] == [False, True] * 3 + [True] * 2


async def test_wrong_credentials_are_not_retried(serve):
    server = serve(lambda _: s3_error(403, "SignatureDoesNotMatch"))
    with pytest.raises(AccessError, match="SignatureDoesNotMatch"):
        await read(SHARD, options_for(server), aioshard.Retry())
    assert [by_sdk(request) for request in server.requests] == [False, True]


async def test_no_token_follows_a_redirect(serve):
    other = serve(stored)
    server = serve(lambda _: s3_error(307, "TemporaryRedirect", location=f"{other.url}/a"))
    with pytest.raises(AccessError, match="307"):
        await read(SHARD, options_for(server, token="session"))
    assert not other.requests
    assert len(server.requests) <= 3


@both_paths
async def test_requester_pays(serve, path):
    server = serve(stored)
    await read(SHARD, options_for(server, requester_pays=True, **path))
    assert server.requests[0].headers["x-amz-request-payer"] == "requester"


async def test_a_customers_key(serve):
    server = serve(stored)
    encryption = {"SSECustomerAlgorithm": "AES256", "SSECustomerKey": b"\0" * 32}
    assert await read(SHARD.url, options_for(server, s3_additional_kwargs=encryption)) == LINES
    name = "x-amz-server-side-encryption-customer-key"
    assert [request.headers[name] for request in server.requests] == ["A" * 43 + "="] * 2


async def test_an_access_point_goes_by_the_sdk(serve):
    proxy = serve(stored)
    options = options_for(proxy, endpoint_url="http://store.invalid")
    options["config_kwargs"] = {"proxies": {"http": proxy.url}}
    url = "s3://arn:aws:s3:us-west-2:123456789012:accesspoint/point/d/a"
    assert await read(Shard(url, size=len(LINES)), options) == LINES
    assert proxy.requests[0].target == "http://point-123456789012.store.invalid/d/a"


async def test_a_directory_bucket_is_listed_by_its_folder(serve):
    session = b"""<CreateSessionResult><Credentials><SessionToken>s</SessionToken>
        <SecretAccessKey>k</SecretAccessKey><AccessKeyId>i</AccessKeyId>
        <Expiration>2999-01-01T00:00:00Z</Expiration></Credentials></CreateSessionResult>"""
    server = serve(lambda r: reply(200, session if "session" in r.target else page("d/b", "d/a")))
    shards = await aioshard.ls("s3://b--use1-az4--x-s3/d/a*", storage_options=options_for(server))
    assert [shard.name for shard in shards] == ["a"]
    assert parse_qs(urlsplit(server.requests[-1].target).query)["prefix"] == ["d/"]
    assert server.requests[-1].headers["x-amz-s3session-token"] == "s"


@pytest.mark.parametrize("url", ["s3:///a", "s3://a b/c", "s3://a\r\nx: 1/c"])
async def test_a_malformed_bucket(serve, url):
    with pytest.raises(SpecError):
        await read(Shard(url, size=1), options_for(serve(stored)))


async def test_tls_sessions_are_resumed(serve, source_for, authority):
    server = serve(lambda request: Last(stored(request, connection="close")), authority.context())
    source = source_for(SHARD.url, options_for(server, verify=authority.bundle))
    for _ in range(3):
        assert await joined(source.read(SHARD, 0, None)) == LINES
    assert server.resumed == [False, True, True]


async def test_a_tls_stream_that_just_stops_is_not_a_whole_body(serve, source_for, authority):
    server = serve(lambda _: Last(reply(200, LINES, content_length=None)), authority.context())
    source = source_for(SHARD.url, options_for(server, verify=authority.bundle))
    with pytest.raises(UnavailableError):
        await joined(source.read(Shard(SHARD.url), 0, None))


async def test_a_reply_that_nobody_asked_for_is_never_data(serve, source_for):
    server = serve(lambda request: stored(request) + reply(200, LINES[::-1]))
    source = source_for(SHARD.url, options_for(server))
    assert [await joined(source.read(SHARD, 0, None)) for _ in range(2)] == [LINES, LINES]
    assert len(server.sockets) == 2


@pytest.mark.parametrize(("limit", "value"), [("IDLE_SECONDS", 0.01), ("_MAX_IDLE", 0)])
async def test_unused_connections_are_closed(serve, source_for, monkeypatch, limit, value):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 600)
    monkeypatch.setattr(pool, limit, value)
    server = serve(stored)
    assert await joined(source_for(SHARD.url, options_for(server)).read(SHARD, 0, None)) == LINES
    assert await asyncio.to_thread(server.hung_up.acquire, timeout=60)


async def test_a_reader_that_lags_holds_back_the_store(far, source_for):
    size = 256 << 20
    with open(far.folder / "a", "wb") as file:
        file.truncate(size)
    chunks = source_for(far.url, far.storage_options).read(Shard(f"{far.url}/a"), 0, None)
    received = len(await anext(chunks))
    sent = -1
    while sent != (sent := far.stats().bytes_sent):
        await asyncio.sleep(0.05)
    assert sent < size // 4
    assert received + sum([len(chunk) async for chunk in chunks]) == size


def test_the_fast_path_loads_no_sdk(far):
    (far.folder / "a.txt").write_text("one\n")
    script = f"""
import asyncio, sys, aioshard
async def main():
    async with aioshard.open("s3://data/*", storage_options={far.storage_options}) as reader:
        print([line async for line in reader])
asyncio.run(main())
print(sorted({{"botocore", "aiobotocore", "aiohttp"}} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "['one']\n[]\n"
