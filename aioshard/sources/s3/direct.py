"""The fast path: requests for plain buckets, written and signed here."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import urlsplit

from aioshard.sources.s3.calls import Call
from aioshard.sources.s3.settings import Settings
from aioshard.sources.s3.signing import Keys
from aioshard.sources.wire.parsing import LeanReply
from aioshard.sources.wire.pool import Origin, Pool
from aioshard.sources.wire.proxies import proxy_for
from aioshard.sources.wire.service import PORTS, escape, query_of

# A name with a dot would not match the wildcard in the store's certificate.
_HOST_LABEL = re.compile(r"[a-z0-9][a-z0-9-]{1,61}[a-z0-9]")
_IP_ADDRESS = re.compile(r"[0-9.]+|.*:.*")
# Directory buckets, and aliases of access points that have their own hosts or signatures.
_SPECIAL = ("--x-s3", "--xa-s3", "--op-s3", ".mrap")

_PLAIN_KEY = re.compile(r"[\w./~-]*", re.ASCII)


@dataclass(frozen=True, slots=True)
class Route:
    """The way to one bucket."""

    origin: Origin
    host: str
    root: str
    region: str


def find_route(settings: Settings, pool: Pool, bucket: str, region: str) -> Route | None:
    """`None` for a bucket that only the SDK can reach."""
    if settings.needs_sdk or bucket.startswith("arn:") or bucket.endswith(_SPECIAL):
        return None
    domain = "amazonaws.com.cn" if region.startswith("cn-") else "amazonaws.com"
    endpoint = settings.endpoint or urlsplit(f"{settings.scheme}://s3.{region}.{domain}")
    name, root = endpoint.hostname or "", endpoint.path
    virtual = settings.addressing == "virtual" or (
        settings.addressing == "auto" and not settings.endpoint
    )
    if virtual and _HOST_LABEL.fullmatch(bucket) and not _IP_ADDRESS.fullmatch(name):
        name = f"{bucket}.{name}"
    else:
        root = f"{root}/{escape(bucket)}"
    port = endpoint.port or PORTS[endpoint.scheme]
    host = f"[{name}]" if ":" in name else name
    if port != PORTS[endpoint.scheme]:
        host = f"{host}:{port}"
    if find_proxy(settings, endpoint.scheme, host):
        return None
    return Route(pool.origin(name, port, endpoint.scheme == "https"), host, root, region)


def find_proxy(settings: Settings, scheme: str, host: str) -> str | None:
    return proxy_for(scheme, host) if settings.proxies is None else settings.proxies.get(scheme)


class Sent(NamedTuple):
    """A request that went out before any task waited for it."""

    route: Route
    keys: Keys | None
    reply: LeanReply


def request_for(route: Route, call: Call, keys: Keys | None, requester_pays: bool) -> bytes:
    if not call.query:
        return object_request(route, call.method, call.key, call.headers, keys, requester_pays)
    pairs = sorted({"list-type": "2", "encoding-type": "url", **call.query}.items())
    query = query_of(dict(pairs))
    return _request(
        route, call.method, route.root or "/", query, call.headers, keys, requester_pays
    )


def object_request(
    route: Route,
    method: str,
    key: str,
    headers: Mapping[str, str],
    keys: Keys | None,
    requester_pays: bool,
) -> bytes:
    path = f"{route.root}/{key if _PLAIN_KEY.fullmatch(key) else escape(key)}"
    return _request(route, method, path, "", headers, keys, requester_pays)


def _request(
    route: Route,
    method: str,
    path: str,
    query: str,
    headers: Mapping[str, str],
    keys: Keys | None,
    requester_pays: bool,
) -> bytes:
    target = f"{path}?{query}" if query else path
    lines = f"{method} {target} HTTP/1.1\r\nhost: {route.host}\r\nuser-agent: aioshard\r\n"
    if "accept-encoding" not in headers:
        lines += "accept-encoding: identity\r\n"
    for name, value in headers.items():
        lines += f"{name}: {value}\r\n"
    if keys:
        lines += keys.sign(method, route.host, path, query, route.region, requester_pays)
    return f"{lines}\r\n".encode()
