"""Expands a string's lists, braces and `@N` into names."""

import re
from collections.abc import Iterator

from aioshard.errors import LimitError, SpecError
from aioshard.specs.braces import parse_braces
from aioshard.specs.globs import has_wildcard
from aioshard.specs.lists import split_list
from aioshard.specs.numbered import NumberedSet, check_text, numbered_set
from aioshard.specs.origins import split_origin
from aioshard.urls import is_azure_link, is_web, split_query

MAX_NAMES = 1_000_000
LONGEST_NAME = 4096  # As a path on Linux. A key in an object store has at most 1,024.
_MAX_CHARACTERS = 500 * MAX_NAMES

_SPECIAL = re.compile(r"[,{}@*?[]|::")


def expand(spec: str) -> list[str]:
    """The names that lists, braces and `@N` stand for, in order and each once.

    Wildcards stay as they are, since only a store can say what they match.

    Raises:
        SpecError: The spec is malformed.
        LimitError: It stands for more than a million names, or for names that are too long.

    Example:
        assert aioshard.specs.expand("{a,b}.txt") == ["a.txt", "b.txt"]
    """
    names: list[str] = []
    for pattern in list_items(check_text(spec)):
        address, query = split_query(pattern)
        for term in list(terms(address)):  # Checks the limit before making any name.
            spelled = [term] if isinstance(term, str) else term.names()
            names += (name + query for name in spelled)
    return list(dict.fromkeys(names))


def list_items(text: str) -> list[str]:
    items = split_list(text)
    if "" in items:
        # The text is left out: `redact` knows one URL, and this may hold several.
        raise SpecError("the spec, or an item of its list, is empty; look for a stray ',' or '::'")
    return items


def terms(address: str) -> Iterator[str | NumberedSet]:
    """One pattern with its braces expanded. A numbered set stays whole, but counts in full."""
    braces = parse_braces(address)
    total = braces.count
    _check_size(total, braces.longest, address)
    for name in braces:
        numbered = numbered_set(name)
        if numbered is not None:
            if numbered.count < 1:
                raise SpecError("the N of @N must be at least 1", url=address)
            total += numbered.count - 1
            _check_size(total, braces.longest, address)
        yield numbered or name


def _check_size(count: int, longest: int, address: str) -> None:
    if count > MAX_NAMES:
        raise LimitError(
            f"the pattern gives more than {MAX_NAMES:,} names; use a folder or a wildcard",
            url=address,
        )
    if longest > LONGEST_NAME or count * longest > _MAX_CHARACTERS:
        raise LimitError(
            f"the pattern gives a name of more than {LONGEST_NAME:,} characters, or more than "
            f"{_MAX_CHARACTERS:,} in all; use a folder or a shorter pattern",
            url=address,
        )


def is_plain(text: str) -> bool:
    """Whether the string can be read in one way only: as the name of one shard or folder."""
    if not _SPECIAL.search(text):
        return True
    address = split_query(text)[0]
    return not (
        "{" in address
        or "}" in address
        or len(split_list(text)) > 1
        or numbered_set(address)
        or is_glob(address)
    )


def is_glob(address: str) -> bool:
    origin, path = split_origin(address)
    wild = has_wildcard(path) or "*" in origin.rpartition("@")[2]
    return wild and takes_wildcards(address)


def takes_wildcards(address: str) -> bool:
    return not is_web(address) or is_azure_link(address)
