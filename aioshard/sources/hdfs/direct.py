"""WebHDFS reads on the raw client, which costs far less CPU than the `hdfs` package."""

from collections.abc import AsyncGenerator
from contextlib import closing
from urllib.parse import SplitResult, urljoin, urlsplit

from aioshard.arguments import KIB
from aioshard.errors import AccessError
from aioshard.sources.hdfs.failures import exception_in, refused
from aioshard.sources.transport.client import proxy_for
from aioshard.sources.transport.pool import Pool
from aioshard.sources.transport.replies import Reply, malformed, read_all

MAX_ANSWER = 64 * KIB  # Of a status or an error.


def can_reach(target: SplitResult) -> bool:
    return not proxy_for(target.scheme, target.netloc)


async def get(pool: Pool, target: SplitResult, url: str) -> Reply:
    secure = target.scheme == "https"
    origin = pool.origin(target.hostname or "", target.port or (443 if secure else 80), secure)
    request = f"GET {target.path}?{target.query} HTTP/1.1\r\nhost: {target.netloc}\r\n\r\n"
    return await pool.send(origin, request.encode("latin-1"), url, False)


async def from_datanode(pool: Pool, target: SplitResult, url: str) -> AsyncGenerator[bytes, None]:
    with closing(await get(pool, target, url)) as reply:
        if reply.status >= 400:
            exception = exception_in(await read_all(reply, MAX_ANSWER))
            raise refused(reply.status, reply.headers, exception, url)
        expect(200, reply.status, url)
        while chunk := await reply.read():
            yield chunk


def expect(wanted: int, status: int, url: str) -> None:
    if status != wanted:
        raise malformed(f"the status {status}, which WebHDFS does not use here", url)


def redirect(asked: str, location: str | None, url: str) -> SplitResult:
    if not location:
        raise malformed("no address of a DataNode", url)
    try:
        target = urlsplit(urljoin(asked, location))
        valid = target.scheme in ("http", "https") and target.hostname and target.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise malformed("a redirect to what is not a web address", url)
    if target.scheme == "http" and asked.startswith("https:"):
        raise AccessError("the NameNode redirects from HTTPS to plain HTTP", url=url)
    return target
