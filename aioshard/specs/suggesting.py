"""Makes a glob for some of a folder's files, to suggest in an error."""

import os
import re
from collections.abc import Sequence

from aioshard.specs.globs import Glob
from aioshard.specs.origins import folder_of, split_origin
from aioshard.specs.patterns import takes_wildcards
from aioshard.urls import split_query

_WORDS = re.compile(r"[A-Za-z][A-Za-z_-]*|")
_ENDING = re.compile(r"(?:\.[A-Za-z][A-Za-z0-9]*){1,2}(?=(-\d+-of-\d+|[-_.]\d+)?\Z)")
_MOST_ENDINGS = 8


def glob_for(wanted: Sequence[str], among: Sequence[str]) -> str | None:
    """A glob that matches the `wanted` URLs and none of the others, if a simple one does.

    The folder needs no escaping, because a name that exists as written wins.
    """
    query = split_query(wanted[0])[1]
    addresses = [url.removesuffix(query) for url in wanted]
    folder = folder_of(_common_start(addresses))
    if len(folder) <= len(split_origin(addresses[0])[0].rstrip("/")) or not takes_wildcards(folder):
        return None
    paths = {address[len(folder) :] for address in addresses}
    names = [path.rpartition("/")[2] for path in paths]
    endings = sorted(set(map(_ending, names)))
    # The names' common start keeps out a README with the same suffix.
    start: str = _WORDS.findall(_common_start(names))[0]
    start = ("**/" if any("/" in path for path in paths) else "") + start + "*"
    if len(endings) > _MOST_ENDINGS:
        return None
    globs = [Glob(start + ending) for ending in endings]
    for url in among:
        path = url.removesuffix(query)[len(folder) :]
        if url.startswith(folder) and any(g.matches(path) for g in globs) != (path in paths):
            return None
    ending = endings[0] if len(endings) == 1 else f"{{{','.join(endings)}}}"
    return folder + start + ending + query


def _common_start(texts: list[str]) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071 (letters, not components)


def _ending(name: str) -> str:
    match = _ENDING.search(name)
    return "" if match is None else match[0] + ("*" if match[1] else "")
