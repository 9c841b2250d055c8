"""Names listed files the way that the caller's pattern was written."""

import re
from collections.abc import Iterable

from aioshard import Shard
from aioshard.resolve.places import Places
from aioshard.specs.origins import folder_of, is_local

_PATTERN_STARTS = re.compile(r"[*?\[{]")


def names_as_written(pattern: str, shards: Iterable[Shard]) -> list[str]:
    """The shards' names, which are relative if the pattern is. A listing makes them absolute."""
    if not is_local(pattern):
        return [shard.url for shard in shards]
    written = folder_of(_PATTERN_STARTS.split(pattern)[0])
    listed = Places().url(written + "./")
    return [
        written + shard.url[len(listed) :] if shard.url.startswith(listed) else shard.url
        for shard in shards
    ]
