"""What a rank still has to deliver.

Each epoch puts the pieces in an order, and a rank has intervals of that order to read. The first
pieces of an interval are read together as a group; without shuffling, that is a single piece. A
group's frames are numbered in the order of delivery, and these numbers are slots. Records that are
filtered out or skipped have slots too, so a slot never depends on the user's functions.
"""

from typing import NamedTuple


class Mark(NamedTuple):
    """Where a piece's next record is: its offset and its number in the shard, if known."""

    offset: int | None
    number: int | None


class Cursor(NamedTuple):
    """A place in a group: the slots `range(next, stop, step)` are owed, or still to be delivered.

    Reading can only restart at slot `base`, such as the start of a window. There, each piece is at
    its mark, or at its end if that is `None`. There are no marks before the first record.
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
        """The indexes of those that are owed among `count` frames, whose slots start here."""
        low = self.next - first_slot
        if low <= 0 and self.step == 1 and self.stop is None:
            return range(count)
        high = count if self.stop is None else min(count, self.stop - first_slot)
        return range(low if low >= 0 else low % self.step, max(0, high), self.step)

    def owes_from(self, slot: int) -> bool:
        return self.stop is None or slot < self.stop


class Interval(NamedTuple):
    """Pieces `low` up to `high` of an epoch's order. With a cursor, they are exactly one group."""

    epoch: int
    low: int
    high: int
    cursor: Cursor | None = None


class Progress(NamedTuple):
    """The intervals that are left, and then this rank's share of each epoch from `fresh` on."""

    todo: tuple[Interval, ...]
    fresh: int
