"""Choosing columns from decoded records."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from aioshard.formats.base import Format
from aioshard.formats.selection import matching
from aioshard.reading.options import Column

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
    @lru_cache(maxsize=256)
    def chosen(names: tuple[str, ...]) -> list[str]:
        return matching(columns, names)

    def choose(record: object) -> dict[str, Any]:
        if not isinstance(record, dict | Mapping):
            raise ValueError(f"columns needs an object, and this is a {type(record).__name__}")
        return {name: record[name] for name in chosen(tuple(record))}

    return choose
