"""The order of a table's rows: one permutation an epoch, of which each rank takes an interval."""

from collections.abc import Sequence

from aioshard.plan.assignment import deal_pieces, deal_records
from aioshard.plan.epochs import Epochs, Order
from aioshard.plan.progress import Progress, Task


class RowSchedule(Epochs):
    def __init__(self, rows: int, order: Order) -> None:
        super().__init__(rows, order, "rows")

    def rows(self, task: Task) -> Sequence[int]:
        places = range(task.low, task.high)
        if not self.order.shuffle:
            return places
        return list(map(self._permutation(task.epoch).__getitem__, places))

    def _deal(self, epoch: int, tasks: list[Task], rank: int, world_size: int) -> list[Task]:
        if self.order.even is not None:
            return deal_records(tasks, rank, world_size, self.order.even, range(self.units + 1))
        # With more ranks than rows, a row goes to the first of the ranks that would share it.
        share = deal_pieces(tasks, rank, world_size)
        return [
            task._replace(cursor=None) for task in share if not (task.cursor and task.cursor.next)
        ]


def advanced(progress: Progress, count: int) -> Progress:
    """What is left after this many rows of the first task."""
    task, rest = progress.todo[0], progress.todo[1:]
    if task.low + count < task.high:
        rest = (task._replace(low=task.low + count), *rest)
    return Progress(rest, progress.fresh)
