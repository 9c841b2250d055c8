"""The direct path: requests for ordinary buckets, built and signed without the SDK."""

import re
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import urlsplit

from aioshard.sources.s3.calls import Call
from aioshard.sources.s3.settings import Settings
from aioshard.sources.s3.signing import Keys
from aioshard.sources.transport.client import PORTS, escape, proxy_for, query_of
from aioshard.sources.transport.pool import Origin, Pool
from aioshard.sources.transport.raw_reply import RawReply

# A name with a dot would not match the wildcard in the store's certificate.
_HOST_LABEL = re.compile(r"[a-z0-9][a-z0-9-]{1,61}[a-z0-9]")
_IP_ADDRESS = re.compile(r"[0-9.]+|.*:.*")
# Directory buckets, and aliases of access points that have their own hosts or signatures.
_SPECIAL = ("--x-s3", "--xa-s3", "--op-s3", ".mrap")

_PLAIN_KEY = re.compile(r"[\w./~-]*", re.ASCII)


@dataclass(frozen=True, slots=True)
class Route:
    """How to address one bucket."""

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
    """A request that was sent inline, and that a task now takes over."""

    route: Route
    keys: Keys | None
    reply: RawReply


def request_for(route: Route, call: Call, keys: Keys | None, requester_pays: bool) -> bytes:
    method, _, _, key, headers, parameters, _, _ = call
    if parameters:
        pairs = sorted({"list-type": "2", "encoding-type": "url", **parameters}.items())
        path, query = route.root or "/", query_of(dict(pairs))
    else:
        path, query = f"{route.root}/{key if _PLAIN_KEY.fullmatch(key) else escape(key)}", ""
    target = f"{path}?{query}" if query else path
    lines = f"{method} {target} HTTP/1.1\r\nhost: {route.host}\r\nuser-agent: aioshard\r\n"
    if "accept-encoding" not in headers:
        lines += "accept-encoding: identity\r\n"
    for name, value in headers.items():
        lines += f"{name}: {value}\r\n"
    if keys:
        lines += keys.sign(method, route.host, path, query, route.region, requester_pays)
    return f"{lines}\r\n".encode()
