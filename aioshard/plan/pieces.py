"""Cutting shards into pieces, by their names and sizes alone."""

from array import array
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

from aioshard.arguments import MIB
from aioshard.shard import Shard

PIECE_SIZE = 8 * MIB


class Piece(NamedTuple):
    """The records of a shard that start at an offset from `start` up to `stop` or the end."""

    shard: Shard
    start: int
    stop: int | None

    @property
    def size(self) -> int | None:
        end = self.shard.size if self.stop is None else self.stop
        return None if end is None else end - self.start


class Pieces:
    """All pieces in stored order, with no object for each."""

    def __init__(self, shards: Sequence[Shard], divisible: Callable[[Shard], bool]) -> None:
        self.shards = shards
        counts = (
            -(-size // PIECE_SIZE)
            if (size := shard.size or 0) > PIECE_SIZE and divisible(shard)
            else 1
            for shard in shards
        )
        self._firsts = array("q", accumulate(counts, initial=0))

    def __len__(self) -> int:
        return self._firsts[-1]

    def joined(self, low: int, high: int) -> Piece:
        """Neighbouring pieces of one shard, as one."""
        shard, first, count = self._shard_of(low)
        size = shard.size or 0
        stop = None if high - first == count else size * (high - first) // count
        return Piece(shard, size * (low - first) // count, stop)

    def shard_end(self, index: int) -> int:
        """The index after the last piece of this piece's shard."""
        _, first, count = self._shard_of(index)
        return first + count

    def shard_numbers(self, low: int, high: int) -> range:
        """The numbers of the shards to which pieces `low` up to `high` belong."""
        first = bisect_right(self._firsts, low) - 1
        return range(first, bisect_right(self._firsts, high - 1) if low < high else first)

    def first_of(self, shard_number: int) -> int:
        return self._firsts[shard_number]

    def small_shards(self, low: int, high: int, largest: int, room: int) -> Sequence[Shard]:
        """The shards from piece `low` on that are one small piece each, and fit in `room` bytes."""
        first = stop = bisect_right(self._firsts, low) - 1
        for shard in self.shards[first : first + high - low]:
            size = shard.size or 0
            if not 0 < size <= min(largest, room, PIECE_SIZE):
                break
            room -= size
            stop += 1
        return self.shards[first:stop]

    def holding(self, index: int, offset: int) -> int:
        """The piece of this piece's shard in which `offset` lies."""
        shard, first, count = self._shard_of(index)
        size = shard.size or 0
        return first + bisect_right(range(count), offset, key=lambda k: size * k // count) - 1

    def _shard_of(self, index: int) -> tuple[Shard, int, int]:
        number = bisect_right(self._firsts, index) - 1
        first = self._firsts[number]
        return self.shards[number], first, self._firsts[number + 1] - first
