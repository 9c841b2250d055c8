"""Which rows of a columnar file's groups a step reads, worked out from footers alone.

A mark holds the number in its shard of a piece's next row. A group here is a row group or a
blocklet; the pieces that are shuffled together are a step's lanes.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from aioshard.formats.columnar.shape import Group
from aioshard.plan.pieces import Piece
from aioshard.plan.progress import Cursor, Mark

_ROW_COST = 16  # Bytes that permuting a row takes beside its own. Part of the order.


class Slice(NamedTuple):
    """Rows `low` up to `high` of a group, whose row 0 has the number `first` in its shard."""

    lane: int
    group: int
    first: int
    low: int
    high: int

    @property
    def rows(self) -> int:
        return self.high - self.low


class Groups:
    """A shard's groups, and the number of each one's first row."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self.groups = groups
        self.firsts = list(accumulate((group.rows for group in groups), initial=0))

    def first_row_from(self, offset: int | None) -> int:
        if offset is None:
            return self.firsts[-1]
        return self.firsts[bisect_left(self.groups, offset, key=lambda group: group.offset)]


class Lane:
    """The rows that are left of one piece."""

    def __init__(self, index: int, groups: Groups, piece: Piece, mark: Mark | None) -> None:
        self._index = index
        self._groups = groups
        self._stop = groups.first_row_from(piece.stop)
        start = groups.first_row_from(piece.start)
        self._next = self._stop if mark is None else max(start, mark.number or 0)

    @classmethod
    def finished(cls, piece: Piece) -> "Lane":
        return cls(0, Groups(()), piece, None)

    def mark(self) -> Mark | None:
        return Mark(None, self._next) if self._next < self._stop else None

    def take(self, quota: int, *, whole_groups: bool) -> Iterator[Slice]:
        """The rows, or the groups, that start within this many decoded bytes."""
        while quota > 0 and self._next < self._stop:
            number = bisect_right(self._groups.firsts, self._next) - 1
            (_, rows, weight), first = self._groups.groups[number], self._groups.firsts[number]
            low, cost = self._next - first, weight // rows + _ROW_COST
            high = rows if whole_groups else min(rows, low - -quota // cost)
            quota -= (high - low) * cost
            self._next = first + high
            yield Slice(self._index, number, first, low, high)


class Stretch(NamedTuple):
    """Rows whose slots start at `cursor.base`. Those at the places `owed` are this rank's."""

    slices: list[Slice]
    cursor: Cursor
    owed: range
    following: Cursor


def stretches(
    cursor: Cursor, lanes: Sequence[Lane], window: int, *, whole_groups: bool
) -> Iterator[Stretch]:
    """Each takes from every lane. With one lane and a window of one byte, each is a group."""
    while (live := [lane for lane in lanes if lane.mark()]) and cursor.owes_from(cursor.next):
        quota = max(1, window // len(live))
        slices = [each for lane in live for each in lane.take(quota, whole_groups=whole_groups)]
        total = sum(each.rows for each in slices)
        owed = cursor.owed(cursor.base, total)
        following = cursor._replace(
            next=cursor.next + len(owed) * cursor.step,
            base=cursor.base + total,
            marks=tuple(lane.mark() for lane in lanes),
        )
        if owed:
            yield Stretch(slices, cursor, owed, following)
        cursor = following
