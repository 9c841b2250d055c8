"""Rows that wait in a buffer as Arrow tables, with no object for each."""

from collections import deque
from typing import Any, NamedTuple, Self


class Run(NamedTuple):
    table: Any
    rows: int
    ends_group: bool


class ArrowRun:
    """A portion's records."""

    def __init__(self, table: Any, ends_group: bool) -> None:
        self.runs = (Run(table, table.num_rows, ends_group),)
        self.rows: int = table.num_rows

    def __len__(self) -> int:
        return self.rows


class ArrowQueue:
    """Stands in for a buffer's deque. Each change is whole or not made, even on Ctrl-C."""

    def __init__(self) -> None:
        self._runs: deque[Run] = deque()
        self._dropped = self._rows = 0

    def __len__(self) -> int:
        return self._rows

    def __iadd__(self, records: object) -> Self:
        self._trim()
        if isinstance(records, ArrowRun):  # A portion without rows may have an empty list.
            self._runs += records.runs
            self._rows += records.rows
        return self

    def drop(self, count: int) -> None:
        self._trim()  # First, since Ctrl-C must find no loop between dropping and returning.
        self._dropped += count
        self._rows -= count

    def _trim(self) -> None:
        runs = self._runs
        while runs and runs[0].rows <= self._dropped:
            self._dropped -= runs[0].rows
            del runs[0]

    def tables(self, low: int, count: int) -> list[Any]:
        low += self._dropped
        tables = []
        for table, rows, _ in self._runs:
            if low < rows and count:
                tables.append(table.slice(low, count))
                count -= tables[-1].num_rows
            low = max(0, low - rows)
        return tables

    def group_end(self, low: int) -> int | None:
        """How many rows from `low` on finish a group, if its end is here."""
        count = -low - self._dropped
        for _, rows, ends_group in self._runs:
            count += rows
            if ends_group and count > 0:
                return count
        return None
