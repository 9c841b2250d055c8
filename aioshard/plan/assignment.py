"""Assigning an epoch's intervals among ranks. They may be all of it, or what is left."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import Literal

from aioshard.plan.pieces import Pieces
from aioshard.plan.progress import Cursor, Interval

Even = Literal["drop", "pad"]


def assign_pieces(intervals: Sequence[Interval], rank: int, world_size: int) -> list[Interval]:
    """A contiguous share of the unread pieces and the groups that are partly read.

    If there are fewer of those than ranks, several ranks share one, and take its slots in turn.
    """
    sizes = [1 if interval.cursor else interval.high - interval.low for interval in intervals]
    units = sum(sizes)
    if not units:
        return []
    low = units * rank // world_size
    high = max(low + 1, units * (rank + 1) // world_size)
    share = [
        interval
        if interval.cursor
        else interval._replace(low=interval.low + start, high=interval.low + stop)
        for interval, start, stop in _overlaps(intervals, sizes, low, high)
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


def assign_shards(
    intervals: Sequence[Interval], rank: int, world_size: int, pieces: Pieces
) -> list[Interval]:
    """A contiguous share of the shards, in stored order. All that is left of one goes together."""
    spans = [pieces.shard_numbers(interval.low, interval.high) for interval in intervals]
    numbers = spans[0] if len(spans) == 1 else sorted(set().union(*spans))
    share = numbers[len(numbers) * rank // world_size : len(numbers) * (rank + 1) // world_size]
    if not share:
        return []
    low, high = pieces.first_of(share[0]), pieces.first_of(share[-1] + 1)
    clipped = [
        interval._replace(low=max(low, interval.low), high=min(high, interval.high))
        for interval in intervals
    ]
    return [interval for interval in clipped if interval.low < interval.high]


def assign_records(
    intervals: Sequence[Interval], rank: int, world_size: int, even: Even, before: Sequence[int]
) -> list[Interval]:
    """The same number of records for every rank. `before[i]` of them precede piece `i`."""
    sizes = [_records_left(interval, before) for interval in intervals]
    total = sum(sizes)
    if not total:
        return []
    each = total // world_size if even == "drop" else -(-total // world_size)
    low = rank * each % total
    return [
        part
        for turn in (0, total)  # Padding wraps round to the first records.
        for interval, start, stop in _overlaps(intervals, sizes, low - turn, low + each - turn)
        for part in _cut(interval, start, stop, before)
    ]


def _overlaps(
    intervals: Sequence[Interval], sizes: list[int], low: int, high: int
) -> Iterator[tuple[Interval, int, int]]:
    """The part of each interval that lies from `low` up to `high` when they are laid end to end."""
    passed = 0
    for interval, size in zip(intervals, sizes, strict=True):
        start, stop = max(0, low - passed), min(size, high - passed)
        if start < stop:
            yield interval, start, stop
        passed += size


def _records_left(interval: Interval, before: Sequence[int]) -> int:
    total = before[interval.high] - before[interval.low]
    if interval.cursor is None:
        return total
    return max(
        0, (total if interval.cursor.stop is None else interval.cursor.stop) - interval.cursor.next
    )


def _cut(interval: Interval, start: int, stop: int, before: Sequence[int]) -> Iterator[Interval]:
    if cursor := interval.cursor:
        yield interval._replace(
            cursor=cursor._replace(next=cursor.next + start, stop=cursor.next + stop)
        )
        return
    at, end = before[interval.low] + start, before[interval.low] + stop
    whole_until = min(interval.high, bisect_right(before, end) - 1)
    while at < end:
        piece = bisect_right(before, at) - 1
        if at == before[piece] and piece < whole_until:
            yield Interval(interval.epoch, piece, whole_until)
            at = before[whole_until]
        else:
            # A divided piece is a group by itself, so that its ranks agree on its slots.
            until = min(end, before[piece + 1])
            # Its last rank reads to the end, and so notices a count that is too low.
            stop_slot = None if until == before[piece + 1] else until - before[piece]
            cursor = Cursor(next=at - before[piece], stop=stop_slot)
            yield Interval(interval.epoch, piece, piece + 1, cursor)
            at = until
