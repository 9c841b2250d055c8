"""Which names a reader's `columns` stand for."""

import re
from collections.abc import Collection, Iterable


def matching(columns: Iterable[object], names: Collection[str]) -> list[str]:
    """The names, in the order of `columns`. A regular expression must match a whole name."""
    return [
        name
        for column in columns
        for name in names
        if (column.fullmatch(name) if isinstance(column, re.Pattern) else column == name)
    ]
