"""Which part of each epoch falls to one rank, whether the units are pieces or a table's rows."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import lru_cache

from aioshard.plan.assignment import Even
from aioshard.plan.permutations import Permutation
from aioshard.plan.progress import Progress, Task


@dataclass(frozen=True, slots=True)
class Order:
    """The options that decide which records a rank gets, and when."""

    epochs: int | None = 1
    start_epoch: int = 0
    shuffle: bool = False
    seed: int = 0
    shuffle_buffer: int = 0
    rank: int = 0
    world_size: int = 1
    even: Even | None = None
    shuffle_parts: int | None = None


class Epochs:
    whole_shards = False
    """Whether ranks are dealt whole shards, for `by_shard`."""

    def __init__(self, units: int, order: Order, key: str) -> None:
        self.units = units
        self.order = order
        self._permutation = lru_cache(maxsize=2)(
            lambda epoch: Permutation(units, key, order.seed, epoch)
        )

    @property
    def keeps_shards_whole(self) -> bool:
        """Whether `whole_shards` is set, and changes how a fresh epoch is dealt."""
        return False

    def beginning(self) -> Progress:
        return Progress((), self.order.start_epoch)

    def dealt(self, progress: Progress) -> Progress | None:
        """The same with a task in front, which is empty if this rank has no share of its epoch.

        `None` once the last epoch is over.
        """
        order, (todo, fresh) = self.order, progress
        epoch = todo[0].epoch if todo else fresh
        if order.epochs is not None and epoch >= order.start_epoch + order.epochs:
            return None
        if todo:
            return progress
        share = self._share(epoch, order.rank, order.world_size)
        return Progress(share or (Task(epoch, 0, 0),), epoch + 1)

    def redealt(self, ranks: Sequence[Progress], whole_shards: bool) -> Progress:
        """This rank's share of all that the ranks of another run have left.

        `whole_shards` says how that run dealt the epochs that some of its ranks had not begun.
        """
        earlier = copy(self)
        earlier.whole_shards = whole_shards
        fresh = max(progress.fresh for progress in ranks)
        oldest = min(each.todo[0].epoch if each.todo else each.fresh for each in ranks)
        todo: list[Task] = []
        for epoch in range(oldest, fresh):
            left: list[Task] = []
            for rank, progress in enumerate(ranks):
                if epoch >= progress.fresh:
                    left += earlier._share(epoch, rank, len(ranks))
                else:
                    left += [task for task in progress.todo if task.epoch == epoch]
            todo += _merged(self._deal(epoch, left, self.order.rank, self.order.world_size))
        return Progress(tuple(todo), fresh)

    def _share(self, epoch: int, rank: int, world_size: int) -> tuple[Task, ...]:
        return tuple(self._deal(epoch, [Task(epoch, 0, self.units)], rank, world_size))

    def _deal(self, epoch: int, tasks: list[Task], rank: int, world_size: int) -> list[Task]:
        raise NotImplementedError


def _merged(tasks: list[Task]) -> list[Task]:
    merged: list[Task] = []
    for task in tasks:
        if merged and not task.cursor and merged[-1] == Task(task.epoch, merged[-1].low, task.low):
            task = task._replace(low=merged.pop().low)
        merged.append(task)
    return merged


def barren_epochs(shuffle: bool, shares: int) -> int:
    """How many empty epochs in a row show that a rank will never get a record.

    Shuffling gives a rank another of the `shares` in each epoch. It gets a given record at least
    once in 2 * `shares` epochs on average, so it misses it this long with a chance under 1e-8.
    """
    return 40 * shares if shuffle and shares > 1 else 1
