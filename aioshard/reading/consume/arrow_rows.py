"""Rows that wait in a buffer as Arrow tables, with no object for each."""

from collections import deque
from typing import Any, NamedTuple, Self


class _Table(NamedTuple):
    table: Any
    rows: int
    ends_row_group: bool


class ArrowRows:
    """The records of a decoded block, in the view "arrow"."""

    def __init__(self, table: Any, ends_row_group: bool) -> None:
        self.tables = (_Table(table, table.num_rows, ends_row_group),)
        self.rows: int = table.num_rows

    def __len__(self) -> int:
        return self.rows


class ArrowQueue:
    """Takes the place of a buffer's deque. Each change is whole or not made, even on Ctrl-C."""

    def __init__(self) -> None:
        self._tables: deque[_Table] = deque()
        self._dropped = self._rows = 0

    def __len__(self) -> int:
        return self._rows

    def __iadd__(self, records: object) -> Self:
        self._trim()
        if isinstance(records, ArrowRows):  # A block without rows may have an empty list.
            self._tables += records.tables
            self._rows += records.rows
        return self

    def drop(self, count: int) -> None:
        self._trim()  # First, since Ctrl-C must find no loop between dropping and returning.
        self._dropped += count
        self._rows -= count

    def _trim(self) -> None:
        tables = self._tables
        while tables and tables[0].rows <= self._dropped:
            self._dropped -= tables[0].rows
            del tables[0]

    def tables(self, low: int, count: int) -> list[Any]:
        """Slices that hold `count` rows, from the queue's row `low` on."""
        low += self._dropped
        tables = []
        for table, rows, _ in self._tables:
            if low < rows and count:
                tables.append(table.slice(low, count))
                count -= tables[-1].num_rows
            low = max(0, low - rows)
        return tables

    def row_group_end(self, low: int) -> int | None:
        """How many rows from `low` on finish a row group, if its end is here."""
        count = -low - self._dropped
        for _, rows, ends_row_group in self._tables:
            count += rows
            if ends_row_group and count > 0:
                return count
        return None
