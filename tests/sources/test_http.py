import asyncio

import pytest

import aioshard
from aioshard import AccessError, ChangedError, Shard, SpecError
from tests.sources.scripted import LINES, chunked, joined, read, reply, stored

pytestmark = pytest.mark.anyio


async def test_a_presigned_url_is_sent_as_written_and_by_get(serve):
    server = serve(stored)
    target = "/a%2fb/../%7Ec+d?X-Amz-Signature=a%2Bb%3d&z=%20+,&a"
    assert await read(server.url + target) == LINES
    assert {(request.method, request.target) for request in server.requests} == {("GET", target)}


async def test_only_what_cannot_be_sent_is_escaped(serve):
    server = serve(stored)
    await read(f"{server.url}/é b%20c")
    assert server.requests[0].target == "/%C3%A9%20b%20c"


@pytest.mark.parametrize(
    ("answer", "size"), [(reply(200, LINES), len(LINES)), (chunked(LINES), None)]
)
async def test_a_server_without_ranges(serve, answer, size):
    url = serve(lambda _: answer).url + "/a"
    assert await aioshard.ls(url) == [Shard(url, size=size, seekable=False)]
    assert await read(url) == LINES


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("etag", ['W/"a"', 'W/"b"']),
        ("last_modified", ["Mon, 01 Jan 2024 00:00:00 GMT", "Tue, 02 Jan 2024 00:00:00 GMT"]),
    ],
)
async def test_a_weak_version_is_compared_but_not_sent(serve, header, values):
    server = serve(lambda request: stored(request, **{"etag": None, header: values[0]}))
    shards = await aioshard.ls(f"{server.url}/a")
    assert await read(shards) == LINES
    del values[0]
    with pytest.raises(ChangedError):
        await read(shards)
    assert not any("if-match" in request.headers for request in server.requests)


async def test_secrets_stay_with_their_host(serve):
    other = serve(stored)
    hops = {"/a": "b?x=%2f", "/b?x=%2f": f"{other.url}/c"}
    first = serve(lambda request: reply(302, location=hops[request.target], set_cookie="c=planted"))
    options = {"token": "planted", "headers": {"X-Key": "planted"}}
    assert await read(f"{first.url}/a", options) == LINES
    for request in first.requests:
        assert request.headers["authorization"] == "Bearer planted"
        assert request.headers["x-key"] == "planted"
    assert await read(f"http://user:p%40ss@{first.netloc}/a") == LINES
    assert first.requests[-1].headers["authorization"] == "Basic dXNlcjpwQHNz"
    assert "planted" not in str(other.requests)
    assert "authorization" not in str(other.requests)


async def test_redirects_that_are_refused(serve, authority):
    plain = serve(stored)
    server = serve(None, authority.context())
    for location, words in [("/a", "more than"), ("file:///a", "web"), (plain.url, "plain HTTP")]:
        server.answer = lambda _, location=location: reply(307, location=location)
        with pytest.raises(AccessError, match=words):
            await read(f"{server.url}/a", {"verify": authority.bundle})
    assert not plain.requests


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_token_is_renewed_once_for_all(serve, source_for, is_async):
    calls = []

    def issue():
        calls.append(None)
        return f"t{len(calls)}\n"

    async def issue_later():
        await asyncio.sleep(0)
        return issue()

    server = serve(lambda r: stored(r) if r.headers["authorization"] == "Bearer t2" else reply(401))
    source = source_for(server.url, {"token": issue_later if is_async else issue})
    shard = Shard(f"{server.url}/a")
    reads = [joined(source.read(shard, 0, None)) for _ in range(50)]
    assert await asyncio.gather(*reads) == [LINES] * 50
    assert len(calls) == 2
    server.answer = lambda _: reply(401)
    with pytest.raises(AccessError):
        await source.stat(shard.url)
    assert len(calls) == 3


async def test_a_line_end_never_reaches_a_header(serve):
    server = serve(stored)
    url, bad = f"{server.url}/a", "a\r\nx-evil: 1"
    for spec, options in [
        (url + bad, None),
        (url, {"token": bad}),
        (url, {"token": lambda: bad}),
        (url, {"headers": {"x": bad}}),
    ]:
        with pytest.raises(SpecError):
            await read(spec, options)
    assert not server.requests
    with pytest.raises(ChangedError):
        await read(Shard(url, size=len(LINES), version=f'"{bad}"'))
    assert "evil" not in str(server.requests)
