"""Which names a reader's `columns` stand for."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import TypeVar

from aioshard.errors import SpecError

T = TypeVar("T")

_MOST_SEARCHED = 256


def matching(columns: Iterable[object], names: Collection[str]) -> list[str]:
    """The names, in the order of `columns`. A regular expression must match a whole name."""
    return [
        name
        for column in columns
        for name in names
        if (column.fullmatch(name) if isinstance(column, re.Pattern) else column == name)
    ]


def unmatched(columns: Iterable[T], names: Collection[str]) -> list[T]:
    """Those of `columns` that stand for none of the names."""
    return [column for column in columns if not matching([column], names)]


def shards_to_search(shards: Sequence[T]) -> Sequence[T]:
    """Where to look for a column that the first shard lacks.

    Among many shards these are evenly spaced, so that a misspelt name does not cost a request for
    each. They start with the last, which is the likeliest to have a new column.
    """
    return shards[:: -(len(shards) // (_MOST_SEARCHED + 1) + 1)]


def describe_column(column: object) -> str:
    return repr(f"like {column.pattern}" if isinstance(column, re.Pattern) else column)


def no_such_column(column: object, names: Iterable[str], url: str) -> SpecError:
    reason = f"there is no column {describe_column(column)}; the columns are {list(names)}"
    return SpecError(reason, url=url)
