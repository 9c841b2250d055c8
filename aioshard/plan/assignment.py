"""Dealing an epoch's tasks among ranks. A whole epoch and the remains of one are dealt alike."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import Literal

from aioshard.plan.pieces import Pieces
from aioshard.plan.progress import Cursor, Task

Even = Literal["drop", "pad"]


def deal_pieces(tasks: Sequence[Task], rank: int, world_size: int) -> list[Task]:
    """A contiguous share of the units, which are untouched pieces and open groups."""
    sizes = [1 if task.cursor else task.high - task.low for task in tasks]
    units = sum(sizes)
    if not units:
        return []
    low = units * rank // world_size
    high = max(low + 1, units * (rank + 1) // world_size)
    share = [
        task if task.cursor else task._replace(low=task.low + start, high=task.low + stop)
        for task, start, stop in _overlaps(tasks, sizes, low, high)
    ]
    if units >= world_size:
        return share
    first_sharer, end_sharer = (-(-unit * world_size // units) for unit in (low, low + 1))
    cursor = share[0].cursor or Cursor()
    cursor = cursor._replace(
        next=cursor.next + (rank - first_sharer) * cursor.step,
        step=cursor.step * (end_sharer - first_sharer),
    )
    return [share[0]._replace(cursor=cursor)]


def deal_shards(tasks: Sequence[Task], rank: int, world_size: int, pieces: Pieces) -> list[Task]:
    """A contiguous share of the shards, in stored order. All that is left of one goes together."""
    spans = [pieces.shard_numbers(task.low, task.high) for task in tasks]
    numbers = spans[0] if len(spans) == 1 else sorted(set().union(*spans))
    share = numbers[len(numbers) * rank // world_size : len(numbers) * (rank + 1) // world_size]
    if not share:
        return []
    low, high = pieces.first_of(share[0]), pieces.first_of(share[-1] + 1)
    clipped = [task._replace(low=max(low, task.low), high=min(high, task.high)) for task in tasks]
    return [task for task in clipped if task.low < task.high]


def deal_records(
    tasks: Sequence[Task], rank: int, world_size: int, even: Even, before: Sequence[int]
) -> list[Task]:
    """The same number of records for every rank. `before[i]` of them precede piece `i`."""
    sizes = [_records_left(task, before) for task in tasks]
    total = sum(sizes)
    if not total:
        return []
    each = total // world_size if even == "drop" else -(-total // world_size)
    low = rank * each % total
    return [
        part
        for turn in (0, total)  # Padding wraps round to the first records.
        for task, start, stop in _overlaps(tasks, sizes, low - turn, low + each - turn)
        for part in _cut(task, start, stop, before)
    ]


def _overlaps(
    tasks: Sequence[Task], sizes: list[int], low: int, high: int
) -> Iterator[tuple[Task, int, int]]:
    """The part of each task that lies from `low` up to `high` when they are laid end to end."""
    passed = 0
    for task, size in zip(tasks, sizes, strict=True):
        start, stop = max(0, low - passed), min(size, high - passed)
        if start < stop:
            yield task, start, stop
        passed += size


def _records_left(task: Task, before: Sequence[int]) -> int:
    total = before[task.high] - before[task.low]
    if task.cursor is None:
        return total
    return max(0, (total if task.cursor.stop is None else task.cursor.stop) - task.cursor.next)


def _cut(task: Task, start: int, stop: int, before: Sequence[int]) -> Iterator[Task]:
    if cursor := task.cursor:
        yield task._replace(
            cursor=cursor._replace(next=cursor.next + start, stop=cursor.next + stop)
        )
        return
    at, end = before[task.low] + start, before[task.low] + stop
    whole_until = min(task.high, bisect_right(before, end) - 1)
    while at < end:
        piece = bisect_right(before, at) - 1
        if at == before[piece] and piece < whole_until:
            yield Task(task.epoch, piece, whole_until)
            at = before[whole_until]
        else:
            # A divided piece is a group by itself, so that its ranks agree on its slots.
            until = min(end, before[piece + 1])
            # Its last rank reads to the end, and so notices a count that is too low.
            stop_slot = None if until == before[piece + 1] else until - before[piece]
            cursor = Cursor(next=at - before[piece], stop=stop_slot)
            yield Task(task.epoch, piece, piece + 1, cursor)
            at = until
