"""Where a table's rows lie, and getting their frames through whatever reads ranges."""

import operator
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain
from typing import Any, NamedTuple

from aioshard.arguments import MIB
from aioshard.fetch.ranges import Wanted
from aioshard.formats.base import Damaged
from aioshard.index.kinds import stale
from aioshard.index.offsets import Offsets, Pages
from aioshard.index.rows import Framing
from aioshard.index.selection import Boundaries
from aioshard.shard import Position, Shard

Read = Callable[[Sequence[Wanted]], Awaitable[list[list[bytes]]]]

_LAST_ROW_LOOK = 1 * MIB


class _Lookup(NamedTuple):
    """Rising rows of one shard."""

    offsets: Offsets
    rows: list[int]


@dataclass(eq=False)
class Layout:
    """Plain data, so a table pickles with it. `files` has the main shards, then companions."""

    framing: Framing
    files: list[list[Offsets]]
    selected: "array[int] | None" = None
    """For each of the table's rows, its number through all the shards."""
    shard_sizes: list[int] = field(default_factory=list)
    class_boundaries: Boundaries | None = None

    def __post_init__(self) -> None:
        self.shards = [offsets.shard for offsets in self.files[0]]
        self.firsts = list(accumulate((offsets.count for offsets in self.files[0]), initial=0))
        self._verified: set[Offsets] = set()

    def __len__(self) -> int:
        return self.firsts[-1] if self.selected is None else len(self.selected)

    def stored_rows(self, indices: Iterable[Any]) -> list[int]:
        """Indices behave as a list's do."""
        rows, size = list(map(operator.index, indices)), len(self)
        if rows and (min(rows) < 0 or max(rows) >= size):
            if outside := [row for row in rows if not -size <= row < size]:
                raise IndexError(f"row {outside[0]} is out of range: the table has {size:,} rows")
            rows = [row % size for row in rows]
        return rows if self.selected is None else list(map(self.selected.__getitem__, rows))

    def offsets_of(self, row: int, file: int = 0) -> tuple[Offsets, int]:
        part = bisect_right(self.firsts, row) - 1
        return self.files[file][part], row - self.firsts[part]

    def position(self, row: int, file: int = 0) -> Position:
        """The offset is unknown while its page has not been fetched."""
        offsets, number = self.offsets_of(row, file)
        pages, wanted = offsets.missing([number])
        offset = None if wanted else offsets.bounds([number], pages)[0][0]
        return Position(offsets.shard, offset, number)

    async def bounds(self, row: int, read: Read) -> tuple[Offsets, int, int]:
        offsets, number = self.offsets_of(row)
        await self.verify(offsets, read)
        [([start], [stop])] = await _bounds([_Lookup(offsets, [number])], read)
        return offsets, start, stop

    async def verify(self, offsets: Offsets, read: Read) -> None:
        if offsets not in self._verified:
            await self._frames([], [offsets], read)

    async def frames(self, rows: Sequence[int], read: Read) -> list[list[Any]]:
        """For each file, the rows' frames in the order asked. A row that misfits is `Damaged`."""
        order = sorted(range(len(rows)), key=rows.__getitem__)
        rising, lookups, low = list(map(rows.__getitem__, order)), [], 0
        while low < len(rising):
            part = bisect_right(self.firsts, rising[low]) - 1
            first, high = self.firsts[part], bisect_left(rising, self.firsts[part + 1], low)
            numbers = [row - first for row in rising[low:high]]
            lookups += [_Lookup(file[part], numbers) for file in self.files]
            low = high
        unverified = [each.offsets for each in lookups if each.offsets not in self._verified]
        found = await self._frames(lookups, unverified, read)
        results = []
        for file in range(len(self.files)):
            frames: list[Any] = [None] * len(order)
            for place, frame in zip(order, chain(*found[file :: len(self.files)]), strict=True):
                frames[place] = frame
            results.append(frames)
        return results

    async def _frames(
        self, lookups: list[_Lookup], unverified: list[Offsets], read: Read
    ) -> list[list[Any]]:
        """A shard's first read brings its last row too: an index that has drifted misfits there."""
        everything = lookups + [_Lookup(offsets, [offsets.count - 1]) for offsets in unverified]
        bounds, lead = await _bounds(everything, read), self.framing.lead
        for starts, stops in bounds[len(lookups) :]:
            stops[0] = min(stops[0], starts[0] + _LAST_ROW_LOOK)
        wanted = []
        for (offsets, _), (starts, stops) in zip(everything, bounds, strict=True):
            if not all(map(operator.lt, starts, stops)):
                raise stale(offsets.shard, offsets.index, "its offsets are not in rising order")
            wanted.append(
                Wanted(offsets.shard, [start and start - lead for start in starts], stops)
            )
        fetched = await read(wanted)
        for index, offsets in enumerate(unverified, len(lookups)):
            [start], [stop] = bounds[index]
            self._check_last_row(offsets, start, stop, fetched[index])
        return [
            self.framing.frames(offsets, bounds[index][0], fetched[index])
            for index, (offsets, _) in enumerate(lookups)
        ]

    def _check_last_row(self, offsets: Offsets, start: int, stop: int, data: list[bytes]) -> None:
        if stop == offsets.shard.size:
            [frame] = self.framing.frames(offsets, [start], data)
            fits = not (isinstance(frame, Damaged) and frame.is_last)
        else:
            fits = self.framing.begins_last_row(offsets, start, data[0])
        if not fits:
            raise stale(offsets.shard, offsets.index, "its last row is not the file's last", start)
        self._verified.add(offsets)


async def _bounds(lookups: list[_Lookup], read: Read) -> list[tuple[list[int], list[int]]]:
    at_hand: list[Pages] = []
    missing: list[tuple[Offsets, Pages, Wanted]] = []
    for offsets, rows in lookups:
        pages, wanted = offsets.missing(rows)
        at_hand.append(pages)
        if wanted is not None:
            missing.append((offsets, pages, wanted))
    if missing:
        fetched = await read([wanted for _, _, wanted in missing])
        for (offsets, pages, wanted), data in zip(missing, fetched, strict=True):
            offsets.add(pages, wanted, data)
    return [
        offsets.bounds(rows, pages) for (offsets, rows), pages in zip(lookups, at_hand, strict=True)
    ]


def unindexed(layout: Layout) -> list[Shard]:
    return [each.shard for file in layout.files for each in file if each.index is None]
