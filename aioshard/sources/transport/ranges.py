"""Reading a range of one version of a shard by GET, and checking the reply against it."""

import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping

from aioshard.errors import AioshardError, RangeIgnoredError
from aioshard.shard import Shard, changed, check_unchanged
from aioshard.sources.transport.replies import Reply, cut_short, malformed

# Sends a request for a URL with these headers. It raises unless the status is in `ANSWERS`.
Send = Callable[[str, dict[str, str]], Awaitable[Reply]]

ANSWERS = frozenset({200, 203, 206, 412, 416})

_CONTENT_RANGE = re.compile(r"bytes[ =](?:([0-9]{1,19})-([0-9]{1,19})|\*)/(?:([0-9]{1,19})|\*)")
_STRONG_TAG = re.compile(r'"[!#-~]*"')


def range_headers(shard: Shard, start: int, stop: int | None) -> dict[str, str]:
    request = {}
    if start or (stop is not None and (shard.size is None or stop < shard.size)):
        request["range"] = f"bytes={start}-{'' if stop is None else stop - 1}"
    if shard.version and _STRONG_TAG.fullmatch(shard.version):
        request["if-match"] = shard.version
    return request


async def read_range(
    send: Send, shard: Shard, start: int, stop: int | None
) -> AsyncGenerator[bytes, None]:
    """`AsyncSource.read`, for any store that takes `Range` and `If-Match`."""
    size = shard.size
    if (stop is not None and start >= stop) or (start and size is not None and start >= size):
        return
    request = range_headers(shard, start, stop)
    reply = await send(shard.url, request)
    try:
        if _may_be_decoded(reply, shard):
            reply = await _prefer_stored(reply, send, shard, request)
        end = _check(reply, shard, start, stop)
        if reply.status == 416:
            return
        position = start
        while chunk := await reply.read():
            position += len(chunk)
            if end is not None and position > end and reply.status != 206:
                raise _too_long(reply, shard)
            if stop is not None and position >= stop and (position > stop or end != stop):
                if chunk := chunk[: len(chunk) - (position - stop)]:
                    yield chunk
                return
            yield chunk
        if end is not None and position < end:
            raise cut_short(shard.url)
    finally:
        reply.close()


async def describe(send: Send, url: str, request: dict[str, str]) -> Shard:
    """The shard at `url`, by a HEAD, or by a GET whose `request` asks for the first byte."""
    reply = await send(url, request)
    try:
        if _is_decoded(reply):
            reply = await _prefer_stored(reply, send, Shard(url), request)
        size = _size(reply, url)
        if reply.status == 416:
            size = 0
        elif reply.status == 206:
            await reply.read()  # With its one byte taken, the connection can be used again.
        seekable = size is not None and (not request or size == 0 or reply.status == 206)
        version = None if reply.status == 416 else _version(reply.headers)
        return Shard(url, size=size, version=version, seekable=seekable)
    finally:
        reply.close()


def _check(reply: Reply, shard: Shard, start: int, stop: int | None) -> int | None:
    """Raise unless the body starts at `start` of this version. Gives where it must end."""
    if reply.status == 412:
        raise changed(shard)
    size = _size(reply, shard.url)
    if reply.status == 416:
        if shard.size is not None and start < shard.size:
            raise changed(shard)
        if size is not None and start < size:
            raise malformed("a refusal of a range that exists", shard.url)
        return None
    check_unchanged(shard, size=size, version=_version(reply.headers, shard.version))
    if reply.status == 206 or "content-range" in reply.headers:
        first, last, _ = _content_range(reply, shard.url)
        if first != start or last is None or _length(reply) not in (None, last + 1 - start):
            raise malformed("another range than the one asked for", shard.url)
        # A server may give less than was asked for; `fetch` then goes on from there.
        ends = [end for end in (stop, size) if end is not None]
        return min(ends) if size is not None else last + 1
    if _is_decoded(reply):
        if start or shard.size is not None:
            raise _decompressed(shard)
        return None
    if start:
        raise RangeIgnoredError("the store ignores ranges", url=shard.url)
    return shard.size if size is None else size


def _too_long(reply: Reply, shard: Shard) -> AioshardError:
    """The error for more bytes than listed: the shard changed, or was silently decompressed."""
    if shard.version is None or _version(reply.headers, shard.version) != shard.version:
        return changed(shard)
    return _decompressed(shard)


def _decompressed(shard: Shard) -> RangeIgnoredError:
    error = RangeIgnoredError("the store decompresses this shard in transit", url=shard.url)
    error.decompressed = True
    return error


def _length(reply: Reply) -> int | None:
    text = reply.headers.get("content-length", "")
    return int(text) if text.isdecimal() else None


def _content_range(reply: Reply, url: str) -> tuple[int | None, ...]:
    match = _CONTENT_RANGE.fullmatch(reply.headers.get("content-range", ""))
    if not match:
        raise malformed("a part without a valid Content-Range", url)
    return tuple(None if number is None else int(number) for number in match.groups())


def _size(reply: Reply, url: str) -> int | None:
    """The size of the whole stored shard, if the reply tells it."""
    if reply.status == 206 or "content-range" in reply.headers:
        return _content_range(reply, url)[2]
    return None if reply.status >= 300 or _is_decoded(reply) else _length(reply)


def _version(headers: Mapping[str, str], known: str | None = None) -> str | None:
    """The reply's version, of the same kind as the `known` one and spelled as it is."""
    if known is not None and known.endswith(" GMT"):
        return headers.get("last-modified")
    tag = headers.get("etag")
    if known is not None:
        return known if tag == known or (tag and _bare(tag) == _bare(known)) else tag
    # A page that is made up on demand has no length, and a new date each time.
    return tag or (headers.get("last-modified") if "content-length" in headers else None)


def _bare(tag: str) -> str:
    return tag.removeprefix("W/").strip('"')


def _is_decoded(reply: Reply) -> bool:
    """Whether the server says that it has undone the shard's stored `Content-Encoding`."""
    headers = reply.headers
    return (
        reply.status in (200, 203)
        and "content-encoding" not in headers
        and (
            headers.get("x-goog-stored-content-encoding") == "gzip"
            or headers.get("warning", "").startswith("214")
        )
    )


def _may_be_decoded(reply: Reply, shard: Shard) -> bool:
    return _is_decoded(reply) or (
        reply.status == 200
        and shard.size is not None
        and "content-length" not in reply.headers
        and "content-encoding" not in reply.headers
    )


async def _prefer_stored(reply: Reply, send: Send, shard: Shard, request: dict[str, str]) -> Reply:
    """Ask again, accepting gzip, and keep the reply that has the stored bytes.

    Accepting gzip from the start would make ordinary servers compress uncompressed files.
    """
    other = await send(shard.url, request | {"accept-encoding": "gzip"})
    try:
        size = _size(other, shard.url)
        if "content-encoding" in other.headers and size is not None and shard.size in (None, size):
            reply, other = other, reply
        return reply
    finally:
        other.close()
