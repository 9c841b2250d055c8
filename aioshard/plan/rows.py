"""The order of a table's rows: one permutation an epoch, of which each rank takes an interval."""

from collections.abc import Sequence

from aioshard.plan.assignment import assign_pieces, assign_records
from aioshard.plan.epochs import Epochs, Order
from aioshard.plan.progress import Interval, Progress


class RowSchedule(Epochs):
    def __init__(self, rows: int, order: Order) -> None:
        super().__init__(rows, order, "rows")

    def rows(self, interval: Interval) -> Sequence[int]:
        places = range(interval.low, interval.high)
        if not self.order.shuffle:
            return places
        return list(map(self._permutation(interval.epoch).__getitem__, places))

    def _assign(
        self, epoch: int, intervals: list[Interval], rank: int, world_size: int
    ) -> list[Interval]:
        if self.order.even is not None:
            return assign_records(
                intervals, rank, world_size, self.order.even, range(self.units + 1)
            )
        # With more ranks than rows, a row goes to the first of the ranks that would share it.
        share = assign_pieces(intervals, rank, world_size)
        return [
            interval._replace(cursor=None)
            for interval in share
            if not (interval.cursor and interval.cursor.next)
        ]


def advanced(progress: Progress, count: int) -> Progress:
    """What is left after this many rows of the first interval."""
    interval, rest = progress.todo[0], progress.todo[1:]
    if interval.low + count < interval.high:
        rest = (interval._replace(low=interval.low + count), *rest)
    return Progress(rest, progress.fresh)
