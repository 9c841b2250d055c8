"""Where a table's rows lie, and getting their frames through whatever reads ranges."""

import operator
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from aioshard.index.lookup import Lookup, Read, Share, bounds_of, frames_of, keep_going, verify
from aioshard.index.offsets import Offsets
from aioshard.index.rows import Framing
from aioshard.index.selection import Boundaries
from aioshard.shard import Position, Shard

_LONGEST_RUN = 256  # Rows that are checked and decoded at a time, in a few milliseconds.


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
        if not offsets.verified:
            await verify(self.framing, offsets, read)
        [([start], [stop])] = await bounds_of([Lookup(offsets, [number])], read)
        return offsets, start, stop

    async def frames(self, rows: Sequence[int], read: Read) -> list[list[Any]]:
        """For each file, the rows' frames in the order asked. A row that misfits is `Damaged`."""
        results: list[list[Any]] = [[None] * len(rows) for _ in self.files]
        async for places, files in self.runs(rows, read, keep_going):
            for result, frames in zip(results, files, strict=True):
                for place, frame in zip(places, frames, strict=True):
                    result[place] = frame
        return results

    async def runs(
        self, rows: Sequence[int], read: Read, share: Share
    ) -> AsyncGenerator[tuple[list[int], list[list[Any]]], None]:
        """As they arrive, some places in `rows`, and for each file the frames of those rows."""
        await share()
        order = sorted(range(len(rows)), key=rows.__getitem__)
        await share()
        rising, lookups, runs, low = list(map(rows.__getitem__, order)), [], [], 0
        while low < len(rising):
            part = bisect_right(self.firsts, rising[low]) - 1
            first, most = self.firsts[part], min(len(rising), low + _LONGEST_RUN)
            high = bisect_left(rising, self.firsts[part + 1], low, most)
            numbers = [row - first for row in rising[low:high]]
            lookups += [Lookup(file[part], numbers) for file in self.files]
            runs.append(order[low:high])
            low = high
            await share()
        unverified = list({each.offsets: None for each in lookups if not each.offsets.verified})
        async with aclosing(frames_of(self.framing, lookups, unverified, read, share)) as found:
            for places in runs:
                yield places, [await anext(found) for _ in self.files]
                await share()


def unindexed(layout: Layout) -> list[Shard]:
    return [each.shard for file in layout.files for each in file if each.index is None]
