"""Any web server. It cannot list, so each shard is named, by itself or by braces or `@N`."""

import base64
import re
import string
from collections.abc import AsyncGenerator, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, unquote_to_bytes, urljoin, urlsplit

from aioshard.errors import AccessError, SpecError
from aioshard.protocols import Abilities
from aioshard.runtime.tasks import Tasks
from aioshard.runtime.threads import Threads
from aioshard.shard import Directory, Shard
from aioshard.sources.shared import Token
from aioshard.sources.tokens import send_with
from aioshard.sources.transport.client import PORTS, Transport, proxy_for
from aioshard.sources.transport.ranges import ANSWERS, describe, read_range
from aioshard.sources.transport.replies import Reply, refusal

_REDIRECTS = (301, 302, 303, 307, 308)
_MAX_REDIRECTS = 10
_CONTROLS = re.compile(r"[\x00-\x1f\x7f]")
# These decide which bytes come, so the caller's `headers` cannot set them.
_OUR_HEADERS = ("range", "if-match", "if-range", "accept-encoding")


class _Target(NamedTuple):
    scheme: str
    host: str
    port: int
    netloc: str
    address: str
    login: dict[str, str]

    def may_see_secrets_of(self, first: "_Target") -> bool:
        upgraded = (first.scheme, first.port, self.scheme, self.port) == ("http", 80, "https", 443)
        return self[:3] == first[:3] or (self.host == first.host and upgraded)


class HttpSource:
    abilities = Abilities(can_list=False)

    def __init__(self, options: Mapping[str, Any], threads: Threads) -> None:
        self._tasks = Tasks()
        self._transport = Transport(options.get("verify", True), threads)
        self._headers = {
            name.lower(): value
            for name, value in options.get("headers", {}).items()
            if name.lower() not in _OUR_HEADERS
        }
        given = options.get("token")
        self._token = Token(given, self._tasks, threads) if given else None

    def scan(
        self, directory: str, /, *, prefix: str, recursive: bool
    ) -> AsyncGenerator[list[Shard | Directory], None]:
        raise SpecError(
            "a web server cannot be listed; name the shards with braces, @N or a Manifest",
            url=directory,
        )

    async def stat(self, url: str, /) -> Shard:
        # A presigned URL is signed for GET alone, so a HEAD would be refused.
        return await describe(self._get, url, {"range": "bytes=0-0"})

    def read(self, shard: Shard, start: int, stop: int | None, /) -> AsyncGenerator[bytes, None]:
        return read_range(self._get, shard, start, stop)

    async def aclose(self) -> None:
        await self._tasks.aclose()
        await self._transport.aclose()

    async def _get(self, url: str, headers: dict[str, str]) -> Reply:
        async def send(token: str | None) -> Reply:
            bearer = {} if token is None else {"authorization": f"Bearer {token}"}
            return await self._follow(url, headers, self._headers | bearer)

        reply = await (send_with(self._token, send, url) if self._token else send(None))
        if reply.status in ANSWERS:
            return reply
        reply.close()
        raise refusal(reply.status, reply.headers, url)

    async def _follow(self, url: str, headers: dict[str, str], secrets: dict[str, str]) -> Reply:
        first = target = _target(url)
        if first is None or target is None:
            raise SpecError("this is not a valid web address", url=url)
        secrets = secrets | first.login
        for _ in range(_MAX_REDIRECTS + 1):
            if not target.may_see_secrets_of(first):
                secrets = {}
            proxy = proxy_for(target.scheme, target.netloc)
            request = secrets | target.login | headers
            reply = await self._transport.aiohttp.send("GET", target.address, request, proxy, url)
            if reply.status not in _REDIRECTS or "location" not in reply.headers:
                return reply
            reply.close()
            following = _target(reply.headers["location"], target.address)
            if following is None:
                raise AccessError("the server redirects to what is not a web address", url=url)
            if (target.scheme, following.scheme) == ("https", "http"):
                raise AccessError("the server redirects from HTTPS to plain HTTP", url=url)
            target = following
        raise AccessError(f"the server redirects more than {_MAX_REDIRECTS} times", url=url)


def _target(url: str, base: str = "") -> _Target | None:
    """Escapes only what cannot be sent, since a signature may cover the rest as it is written."""
    if _CONTROLS.search(url):
        return None
    try:
        parts = urlsplit(url)
        if not parts.scheme:
            parts = urlsplit(urljoin(base, url))
        if parts.scheme not in PORTS or not parts.hostname:
            return None
        port = parts.port or PORTS[parts.scheme]
        user, _, netloc = parts.netloc.rpartition("@")
        if not netloc.isascii():
            netloc = f"{parts.hostname.encode('idna').decode()}:{port}"
        path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        path = quote(path, safe=string.punctuation, errors="surrogateescape")
    except ValueError:
        return None
    login = {}
    if user:
        pair = unquote_to_bytes(user if ":" in user else f"{user}:")
        login["authorization"] = f"Basic {base64.b64encode(pair).decode()}"
    address = f"{parts.scheme}://{netloc}{path}"
    return _Target(parts.scheme, parts.hostname, port, netloc, address, login)
