"""Choosing columns from decoded records."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from aioshard.formats.base import Format
from aioshard.formats.selection import describe_column, matching, unmatched
from aioshard.reading.blocks import Block
from aioshard.reading.options import Column
from aioshard.reading.records import Functions

_MOST_REMEMBERED = 256
_RECORDS_CHECKED = 1000
_MOST_NAMES_SHOWN = 100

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
    return _by_position(positions) if positions else by_name(columns)


def _by_position(positions: list[int]) -> Choose:
    def choose(row: list[Any]) -> list[Any]:
        try:
            return [row[position] for position in positions]
        except IndexError:
            raise ValueError(f"columns={positions} needs more than its {len(row)}") from None

    return choose


def by_name(columns: tuple[Column, ...]) -> Choose:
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


class ColumnCheck:
    """Warns once of the `columns` that none of a reader's first records has.

    It decodes those records itself, since workers give back only the chosen columns. It stops
    when it has seen every name, which is usually at the first record.
    """

    def __init__(self, columns: Sequence[Column]) -> None:
        self._missing = list(columns)
        self._names: dict[str, None] = {}
        self._count = 0

    def look_at(self, block: Block, low: int, high: int) -> None:
        while self._missing and low < high and self._count < _RECORDS_CHECKED:
            for record in Functions().apply(block.encoded(low, low + 1)).records:
                if isinstance(record, Mapping):
                    names = [name for name in record if isinstance(name, str)]
                    self._names |= dict.fromkeys(names[: 2 * _MOST_NAMES_SHOWN])
                    self._missing = unmatched(self._missing, names)
                self._count += 1
            low += 1

    def warn_if_due(self, *, at_end: bool) -> None:
        if self._missing and self._count and (at_end or self._count >= _RECORDS_CHECKED):
            missing, self._missing = self._missing, []
            names = list(self._names)
            warnings.warn(
                f"none of the first {self._count:,} records has the column "
                f"{' or '.join(map(describe_column, missing))}; their columns are "
                f"{names[:_MOST_NAMES_SHOWN]}{' and more' * (len(names) > _MOST_NAMES_SHOWN)}",
                stacklevel=1,
            )
