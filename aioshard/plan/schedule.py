"""The order in which one rank reads the pieces."""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from aioshard.plan.chance import Permutation
from aioshard.plan.dealing import Even, deal_pieces, deal_records
from aioshard.plan.pieces import Piece, Pieces
from aioshard.plan.progress import Cursor, Mark, Progress, Task

# Pieces in a shuffled group. Fewer mix sorted data badly; more make the state too large.
_SMALLEST_GROUP = 8
_LARGEST_GROUP = 128

_UNTOUCHED = Cursor()
_BEGINNING, _MIDWAY = Mark(None, 0), Mark(None, None)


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


class Step(NamedTuple):
    """One group to read, and what is left after it.

    Without shuffling, neighbouring pieces of one shard are joined into one. A rank with no share of
    an epoch gets a step with no pieces.
    """

    group: Task
    cursor: Cursor
    pieces: list[Piece]
    rest: Progress

    def interrupted(self, cursor: Cursor) -> Progress:
        if not cursor.owes_from(cursor.next) or not any(cursor.marks or [True]):
            return self.rest
        return Progress((self.group._replace(cursor=cursor), *self.rest.todo), self.rest.fresh)

    def mark(self, index: int) -> Mark | None:
        """Where to start on a piece, or `None` if it is finished."""
        if self.cursor.marks:
            return self.cursor.marks[index]
        return _MIDWAY if self.pieces[index].start else _BEGINNING


class Schedule:
    def __init__(self, pieces: Pieces, order: Order) -> None:
        self.pieces = pieces
        self.order = order
        self._permutation = lru_cache(maxsize=2)(
            lambda epoch: Permutation(len(pieces), "pieces", order.seed, epoch)
        )
        self._counted: tuple[int, Sequence[int]] | None = None

    def beginning(self) -> Progress:
        return Progress((), self.order.start_epoch)

    def walk(self, progress: Progress) -> Iterator[Step]:
        order = self.order
        todo, fresh = progress
        end = float("inf") if order.epochs is None else order.start_epoch + order.epochs
        while (todo[0].epoch if todo else fresh) < end:
            if not todo:
                todo, fresh = self._share(fresh, order.rank, order.world_size), fresh + 1
            if not todo:
                yield Step(Task(fresh - 1, 0, 0), Cursor(), [], Progress((), fresh))
                continue
            group, pieces, todo = (self._mixed if order.shuffle else self._in_a_row)(todo)
            yield Step(group, group.cursor or _UNTOUCHED, pieces, Progress(todo, fresh))

    def narrowed(self, step: Step, offset: int | None) -> Step:
        """A joined step as just the piece that holds `offset`, or else as its first piece."""
        epoch, low, high, _ = step.group
        if high - low == 1:
            return step
        piece = low if offset is None else max(low, min(high - 1, self.pieces.holding(low, offset)))
        todo = step.rest.todo
        if piece + 1 < high:
            high, todo = _extended(epoch, high, todo)
            todo = (Task(epoch, piece + 1, high), *todo)
        return step._replace(
            group=Task(epoch, piece, piece + 1), rest=Progress(todo, step.rest.fresh)
        )

    def redealt(self, ranks: Sequence[Progress]) -> Progress:
        """This rank's share of all that the ranks of another run have left."""
        fresh = max(progress.fresh for progress in ranks)
        oldest = min(each.todo[0].epoch if each.todo else each.fresh for each in ranks)
        todo: list[Task] = []
        for epoch in range(oldest, fresh):
            left: list[Task] = []
            for rank, progress in enumerate(ranks):
                if epoch >= progress.fresh:
                    left += self._share(epoch, rank, len(ranks))
                else:
                    left += [task for task in progress.todo if task.epoch == epoch]
            todo += _merged(self._deal(epoch, left, self.order.rank, self.order.world_size))
        return Progress(tuple(todo), fresh)

    def _share(self, epoch: int, rank: int, world_size: int) -> tuple[Task, ...]:
        return tuple(self._deal(epoch, [Task(epoch, 0, len(self.pieces))], rank, world_size))

    def _deal(self, epoch: int, tasks: list[Task], rank: int, world_size: int) -> list[Task]:
        if self.order.even is None:
            return deal_pieces(tasks, rank, world_size)
        return deal_records(tasks, rank, world_size, self.order.even, self._records_before(epoch))

    def _records_before(self, epoch: int) -> Sequence[int]:
        """With `even`, each piece is a whole shard."""
        shards = self.pieces.shards
        if self._counted is None or (self.order.shuffle and self._counted[0] != epoch):
            places = self._permutation(epoch) if self.order.shuffle else range(len(shards))
            counts = (shards[places[index]].records or 0 for index in range(len(shards)))
            self._counted = epoch, array("q", accumulate(counts, initial=0))
        return self._counted[1]

    def _in_a_row(self, todo: tuple[Task, ...]) -> tuple[Task, list[Piece], tuple[Task, ...]]:
        task, todo = todo[0], todo[1:]
        epoch, low, high, cursor = task
        if cursor and cursor.takes_all:
            high, todo = _extended(epoch, high, todo)
        end = min(high, self.pieces.shard_end(low))
        if end < high:
            todo = (Task(epoch, end, high), *todo)
        return Task(epoch, low, end, cursor), [self.pieces.joined(low, end)], todo

    def _mixed(self, todo: tuple[Task, ...]) -> tuple[Task, list[Piece], tuple[Task, ...]]:
        task, todo = todo[0], todo[1:]
        places = self._permutation(task.epoch)
        pieces: list[Piece] = []
        room = self.order.shuffle_buffer
        for index in range(task.low, task.high):
            left = task.high - index  # Too few for a group of their own join this one.
            full = room <= 0 or len(pieces) + _SMALLEST_GROUP > _LARGEST_GROUP
            if full and not task.cursor and min(len(pieces), left) >= _SMALLEST_GROUP:
                return task._replace(high=index), pieces, (task._replace(low=index), *todo)
            place = places[index]
            pieces.append(self.pieces.joined(place, place + 1))
            size = pieces[-1].size
            room -= self.order.shuffle_buffer if size is None else size
        return task, pieces, todo


def _extended(epoch: int, high: int, todo: tuple[Task, ...]) -> tuple[int, tuple[Task, ...]]:
    """Move `high` past the first task, if that is untouched and starts there."""
    if todo and todo[0] == Task(epoch, high, todo[0].high):
        return todo[0].high, todo[1:]
    return high, todo


def _merged(tasks: list[Task]) -> list[Task]:
    merged: list[Task] = []
    for task in tasks:
        if merged and not task.cursor and merged[-1] == Task(task.epoch, merged[-1].low, task.low):
            task = task._replace(low=merged.pop().low)
        merged.append(task)
    return merged
