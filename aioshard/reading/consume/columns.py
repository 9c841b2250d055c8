"""Choosing columns from decoded records."""

from collections.abc import Callable, Mapping
from typing import Any

from aioshard.formats.base import Format
from aioshard.formats.selection import matching
from aioshard.reading.options import Column

_MOST_REMEMBERED = 256

Choose = Callable[[Any], Any]
"""A `ValueError` says that the record has no such columns."""


def chooser(format: Format[Any], columns: tuple[Column, ...] | None) -> Choose | None:
    if columns is None:
        return None
    positions = [column for column in columns if isinstance(column, int)]
    if 0 < len(positions) < len(columns):
        raise TypeError("columns must be all names or all positions")
    kind = "position" if positions else "name"
    if format.columns_by not in (kind, "either"):
        how = f"chooses columns by {format.columns_by}" if format.columns_by else "has no columns"
        raise ValueError(f"the format {format.name} {how}")
    return _by_position(positions) if positions else _by_name(columns)


def _by_position(positions: list[int]) -> Choose:
    def choose(row: list[Any]) -> list[Any]:
        try:
            return [row[position] for position in positions]
        except IndexError:
            raise ValueError(f"columns={positions} needs more than its {len(row)}") from None

    return choose


def _by_name(columns: tuple[Column, ...]) -> Choose:
    # The names that were chosen, by a record's names. Not `lru_cache`, which does not pickle.
    chosen: dict[tuple[str, ...], list[str]] = {}

    def choose(record: object) -> dict[str, Any]:
        if not isinstance(record, dict | Mapping):
            raise ValueError(f"columns needs an object, and this is a {type(record).__name__}")
        if (found := chosen.get(names := tuple(record))) is None:
            if len(chosen) >= _MOST_REMEMBERED:
                chosen.clear()
            found = chosen[names] = matching(columns, names)
        return {name: record[name] for name in found}

    return choose
