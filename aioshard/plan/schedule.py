"""The order in which one rank reads the pieces."""

from array import array
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from aioshard.plan.assignment import deal_pieces, deal_records, deal_shards
from aioshard.plan.epochs import Epochs, Order
from aioshard.plan.pieces import Piece, Pieces
from aioshard.plan.progress import Cursor, Mark, Progress, Task
from aioshard.shard import Shard

# Pieces in a shuffled group. Fewer mix sorted data badly; more make the state too large.
_SMALLEST_GROUP = 8
_LARGEST_GROUP = 128
_LONGEST_SERIES = 16  # Shards. More would save little more.

_UNTOUCHED = Cursor()
_BEGINNING, _MIDWAY = Mark(None, 0), Mark(None, None)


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

    @property
    def is_whole_shard(self) -> bool:
        """Whether it gives every record of its one piece's shard."""
        return self.cursor == _UNTOUCHED and self.pieces[0][1:] == (0, None)

    def mark(self, index: int) -> Mark | None:
        """Where to start on a piece, or `None` if it is finished."""
        if self.cursor.marks:
            return self.cursor.marks[index]
        return _MIDWAY if self.pieces[index].start else _BEGINNING


class Series(NamedTuple):
    """Steps in a row, each of which is a whole, untouched shard. They begin `task`."""

    task: Task
    shards: Sequence[Shard]
    after_task: Progress

    def step(self, index: int) -> Step:
        epoch, low, _, _ = self.task
        group = Task(epoch, low + index, low + index + 1)
        return Step(group, _UNTOUCHED, [Piece(self.shards[index], 0, None)], self.rest(index + 1))

    def rest(self, done: int) -> Progress:
        (epoch, low, high, _), (todo, fresh) = self.task, self.after_task
        if low + done == high:
            return self.after_task
        return Progress((Task(epoch, low + done, high), *todo), fresh)


class Schedule(Epochs):
    def __init__(self, pieces: Pieces, order: Order) -> None:
        super().__init__(len(pieces), order, "pieces")
        self.pieces = pieces
        self._counted: tuple[int, Sequence[int]] | None = None

    @property
    def keeps_shards_whole(self) -> bool:
        shards, ranks = len(self.pieces.shards), self.order.world_size
        return self._deals_shards and ranks > 1 and not ranks <= shards == self.units

    @property
    def _deals_shards(self) -> bool:
        return self.whole_shards and not self.order.shuffle and self.order.even is None

    def walk(self, progress: Progress) -> Iterator[Step]:
        while (dealt := self.dealt(progress)) is not None:
            yield (step := self.first_step(dealt))
            progress = step.rest

    def first_step(self, dealt: Progress) -> Step:
        todo, fresh = dealt
        first_group = self._mixed if self.order.shuffle else self._in_a_row
        empty = todo[0].low == todo[0].high
        group, pieces, todo = (todo[0], [], todo[1:]) if empty else first_group(todo)
        return Step(group, group.cursor or _UNTOUCHED, pieces, Progress(todo, fresh))

    def first_series(self, dealt: Progress, largest: int, room: int) -> Series | None:
        """The steps that `first_step` would give, as far as they are small shards."""
        (task, *todo), fresh = dealt
        if self.order.shuffle or task.cursor is not None:
            return None
        high = min(task.high, task.low + _LONGEST_SERIES)
        shards = self.pieces.small_shards(task.low, high, largest, room)
        return Series(task, shards, Progress(tuple(todo), fresh)) if shards else None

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

    def _deal(self, epoch: int, tasks: list[Task], rank: int, world_size: int) -> list[Task]:
        if self._deals_shards:
            return deal_shards(tasks, rank, world_size, self.pieces)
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
