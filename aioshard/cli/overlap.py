"""Refuses a target that is one of the source's shards, however either URL is written."""

import os
from collections.abc import Iterable
from contextlib import suppress

from aioshard import Shard, SpecError
from aioshard.resolve.places import STDIN
from aioshard.specs.origins import folder_of, is_local
from aioshard.sync import Client
from aioshard.urls import base_name, scheme_of, split_query
from aioshard.writing.target import Names

_S3 = {"s3", "s3a", "s3n"}


def refuse_overlap(client: Client, shards: list[Shard], names: Names) -> None:
    local = is_local(names.url(0))
    urls = names.fixed or _numbered(names, shards)
    if clashes := _on_disk(shards, urls) if local else _in_store(client, shards, urls):
        raise SpecError(
            "the target would overwrite its own source; name another", url=clashes[0].url
        )


def _numbered(names: Names, shards: list[Shard]) -> list[str]:
    """The URLs of a numbered target that could be those of source shards."""
    folder, query = folder_of(names.before), split_query(names.url(0))[1]
    seen = {base_name(shard.url) for shard in shards}
    if is_local(folder):
        with suppress(OSError):
            seen.update(os.listdir(folder))
    return list(filter(names.has_numbered, (folder + name + query for name in seen)))


def _on_disk(shards: list[Shard], names: Iterable[str]) -> list[Shard]:
    taken = set(map(_identity, names)) - {None}
    return [s for s in shards if taken and is_local(s.url) and _identity(s.url) in taken]


def _identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(0 if path == STDIN else path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _in_store(client: Client, shards: list[Shard], names: Iterable[str]) -> list[Shard]:
    by_name: dict[str, list[Shard]] = {}
    for shard in shards:
        if not is_local(shard.url):
            by_name.setdefault(base_name(shard.url), []).append(shard)
    alike = [Shard(name) for name in names if base_name(name) in by_name]
    taken = client.ls(alike, missing_ok=True) if alike else []
    return [s for each in taken for s in by_name.get(base_name(each.url), ()) if _same(s, each)]


def _same(one: Shard, other: Shard) -> bool:
    """Whether two shards of the same base name are one object.

    An object may have several URLs, so equal versions count, except in S3, where a copy keeps
    its original's version.
    """
    schemes = {scheme_of(one.url), scheme_of(other.url)}
    same_address = len({split_query(s.url)[0].partition("://")[2] for s in (one, other)}) == 1
    if schemes <= _S3:
        return same_address
    same_version = one.version is not None and one.version == other.version
    return same_version or (same_address and len(schemes) == 1)
