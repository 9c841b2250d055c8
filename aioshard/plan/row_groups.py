"""Which rows of a columnar file's row groups a step reads, worked out from footers alone.

A mark holds the number in its shard of a piece's next row. A blocklet counts as a row group.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from aioshard.formats.columnar.base import RowGroup
from aioshard.plan.pieces import Piece
from aioshard.plan.progress import Cursor, Mark

_ROW_COST = 16  # Bytes that permuting a row takes beside its own. Part of the order.


def row_cost(row_group: RowGroup) -> int:
    """The bytes that one of its rows counts for in a window."""
    return row_group.weight // row_group.rows + _ROW_COST


class RowSlice(NamedTuple):
    """Rows `low` up to `high` of a row group, whose row 0 has the number `first` in its shard."""

    piece_number: int
    row_group: int
    first: int
    low: int
    high: int

    @property
    def rows(self) -> int:
        return self.high - self.low


class RowGroups:
    """A shard's row groups, and the number of each one's first row."""

    def __init__(self, groups: Sequence[RowGroup]) -> None:
        self.groups = groups
        self.firsts = list(accumulate((row_group.rows for row_group in groups), initial=0))

    def first_row_from(self, offset: int | None) -> int:
        if offset is None:
            return self.firsts[-1]
        return self.firsts[bisect_left(self.groups, offset, key=lambda row_group: row_group.offset)]


class PieceRows:
    """The rows that are left of one piece."""

    def __init__(self, index: int, groups: RowGroups, piece: Piece, mark: Mark | None) -> None:
        self._index = index
        self._groups = groups
        self._stop = groups.first_row_from(piece.stop)
        start = groups.first_row_from(piece.start)
        self._next = self._stop if mark is None else max(start, mark.number or 0)

    @classmethod
    def finished(cls, piece: Piece) -> "PieceRows":
        return cls(0, RowGroups(()), piece, None)

    def mark(self) -> Mark | None:
        return Mark(None, self._next) if self._next < self._stop else None

    def take(self, quota: int, *, whole_row_groups: bool) -> Iterator[RowSlice]:
        """The rows, or the row groups, that start within this many decoded bytes."""
        while quota > 0 and self._next < self._stop:
            number = bisect_right(self._groups.firsts, self._next) - 1
            row_group, first = self._groups.groups[number], self._groups.firsts[number]
            rows, low, cost = row_group.rows, self._next - first, row_cost(row_group)
            high = rows if whole_row_groups else min(rows, low - -quota // cost)
            quota -= (high - low) * cost
            self._next = first + high
            yield RowSlice(self._index, number, first, low, high)


class RowWindow(NamedTuple):
    """Rows whose slots start at `cursor.base`. Those at the places `owed` are this rank's."""

    slices: list[RowSlice]
    cursor: Cursor
    owed: range
    following: Cursor


def windows(
    cursor: Cursor, inputs: Sequence[PieceRows], size: int, *, whole_row_groups: bool
) -> Iterator[RowWindow]:
    """Each takes from every piece. With one piece and a size of one byte, each is a row group."""
    while (live := [piece for piece in inputs if piece.mark()]) and cursor.owes_from(cursor.next):
        quota = max(1, size // len(live))
        slices = [
            each for piece in live for each in piece.take(quota, whole_row_groups=whole_row_groups)
        ]
        total = sum(each.rows for each in slices)
        owed = cursor.owed(cursor.base, total)
        following = cursor._replace(
            next=cursor.next + len(owed) * cursor.step,
            base=cursor.base + total,
            marks=tuple(piece.mark() for piece in inputs),
        )
        if owed:
            yield RowWindow(slices, cursor, owed, following)
        cursor = following
