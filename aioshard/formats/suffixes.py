"""The suffixes of a shard's name, which hint at its format and compression."""

import re
from collections.abc import Iterable
from functools import lru_cache

from aioshard.shard import Shard
from aioshard.urls import base_name

_SHARD_NUMBER = re.compile(r"-\d+-of-\d+|[-_]\d+$")
_SHORT_FOR_TAR = re.compile(r"(?<![^.])t(gz|bz2|xz|zst)$")


def suffixes_of(url: str) -> tuple[str, ...]:
    """The suffixes in lower case, last first, without numbers such as `-00000-of-00003`."""
    return _parse(base_name(url).partition(".")[2])


def one_of_each_ending(shards: Iterable[Shard]) -> Iterable[Shard]:
    """One shard for each distinct name ending. This is far faster than parsing every name."""
    return {
        url if "?" in (url := shard.url) else url.rpartition("/")[2].partition(".")[2]: shard
        for shard in shards
    }.values()


@lru_cache(maxsize=256)
def _parse(tail: str) -> tuple[str, ...]:
    parts = _SHORT_FOR_TAR.sub(r"tar.\1", _SHARD_NUMBER.sub("", tail.lower())).split(".")
    return tuple(f".{part}" for part in reversed(parts) if part and not part.isdigit())
