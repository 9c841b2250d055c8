"""What a rank still has to deliver.

An epoch puts the pieces in an order, and a task is an interval of that order. The first pieces of a
task are read together as a group. A group's frames are numbered as slots in the order of delivery;
filtered and skipped records use up slots too.
"""

from typing import NamedTuple


class Mark(NamedTuple):
    """Where a piece's next record is: its offset and its number in the shard, if known."""

    offset: int | None
    number: int | None


class Cursor(NamedTuple):
    """The slots `range(next, stop, step)` of a group are owed.

    Reading goes on at slot `base`, where each piece is at its mark or, for `None`, at its end.
    There are no marks before the first record.
    """

    next: int = 0
    stop: int | None = None
    step: int = 1
    base: int = 0
    marks: tuple[Mark | None, ...] = ()

    @property
    def takes_all(self) -> bool:
        return self.next == self.base and self.stop is None and self.step == 1

    def owed(self, first_slot: int, count: int) -> range:
        """The places that are owed among `count` frames, which are numbered from `first_slot`."""
        low = self.next - first_slot
        if low <= 0 and self.step == 1 and self.stop is None:
            return range(count)
        high = count if self.stop is None else min(count, self.stop - first_slot)
        return range(low if low >= 0 else low % self.step, max(0, high), self.step)

    def owes_from(self, slot: int) -> bool:
        return self.stop is None or slot < self.stop


class Task(NamedTuple):
    """Pieces `low` up to `high` of an epoch's order. With a cursor, they are exactly one group."""

    epoch: int
    low: int
    high: int
    cursor: Cursor | None = None


class Progress(NamedTuple):
    """The tasks that are left, and after them this rank's share of each epoch from `fresh` on."""

    todo: tuple[Task, ...]
    fresh: int
