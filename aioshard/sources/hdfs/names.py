"""HDFS's URLs, and its files as shards."""

import re
from typing import NamedTuple

from aioshard.errors import SpecError
from aioshard.shard import Directory, Shard
from aioshard.urls import split_query

_AUTHORITY = re.compile(r"(?:(?:[\w.-]+|\[[0-9A-Fa-f:]+\])(?::([0-9]{1,5}))?)?", re.ASCII)
_NOT_UTF8 = re.compile("[\ud800-\udfff]")


class Place(NamedTuple):
    scheme: str
    authority: str
    path: str
    query: str


def locate(url: str) -> Place:
    address, query = split_query(url)
    scheme, _, rest = address.partition("://")
    authority, _, path = rest.partition("/")
    check_authority(authority, url)
    if _NOT_UTF8.search(path):
        raise SpecError("a name in HDFS must be valid Unicode", url=url)
    return Place(scheme.lower(), authority, "/" + path.strip("/"), query)


def check_authority(authority: str, url: str | None) -> None:
    match = _AUTHORITY.fullmatch(authority)
    if not match or int(match[1] or 0) > 0xFFFF:
        raise SpecError(
            "a NameNode is host or host:port; give a user as the storage option user, "
            "and several NameNodes as namenodes",
            url=url,
        )


def with_port(authority: str, port: int) -> str:
    return authority if re.search(r":[0-9]+$", authority) else f"{authority}:{port}"


def entry(
    url: str, is_folder: bool, size: int, version: object, *, seekable: bool = True
) -> Shard | Directory:
    if is_folder:
        return Directory(url.removesuffix("/") + "/")
    return Shard(url, size=size, version=f"{version}-{size}", seekable=seekable)


def is_hidden(folder: str, top: str) -> bool:
    """Whether a folder is hidden, as trash and staging folders are. They are often unreadable."""
    return "/." in folder[len(top) - 1 :]
