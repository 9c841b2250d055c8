"""The pieces of a shuffled group, from which each window takes a share."""

from array import array
from bisect import bisect_left
from collections.abc import AsyncGenerator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

from aioshard.formats.frames import Frames
from aioshard.formats.lines import Lines
from aioshard.plan.progress import Mark
from aioshard.reading.produce.pieces import PieceReading
from aioshard.runtime.timeslice import Timeslice
from aioshard.shard import Shard

_FRAME_COST = 64  # Bytes of memory that a frame takes beside its own. Part of the order.
_SHORT_FRAME = 24  # Mean bytes below which frames are packed. Longer ones would lose speed by it.


class PackedFrames:
    """Parsed frames that wait to be shuffled. `pack` may move them into one byte string."""

    def __init__(self, block: Frames) -> None:
        self.frames = block.frames()
        self.count = len(self.frames)
        self.end, self.size = block.end, block.size
        self.decode, self.damaged = block.decode, block.damaged
        self._data: bytes | None = None
        self._block = block

    @cached_property
    def _bounds(self) -> "array[int]":
        bounds = list(accumulate(map(len, self.frames), initial=0))
        return array("Q" if bounds[-1] >> 32 else "I", bounds)

    @cached_property
    def _starts(self) -> tuple[int, Sequence[int]]:
        """An offset, and each frame's distance from it. A list would take 40 bytes a frame."""
        if isinstance(self._block, Lines) and self._bounds[-1] == self.size:
            return self.end - self.size, self._bounds
        return 0, self._block.starts()

    def frame(self, place: int) -> Any:
        if self._data is None:
            return self.frames[place]
        bounds = self._bounds
        return self._data[bounds[place] : bounds[place + 1]]

    def start(self, place: int) -> int:
        offset, distances = self._starts
        return offset + distances[place]

    def pack(self) -> None:
        """Join short frames, since an object for each takes many times the memory of its bytes."""
        frames = self.frames
        if self.size >= _SHORT_FRAME * self.count:
            return
        if not isinstance(self._block, Lines) and set(map(type, frames)) != {bytes}:
            return
        offset, distances = self._starts
        # The lists are emptied, since the cutter keeps its latest block alive.
        if distances is not self._bounds:
            self._starts = offset, array("Q", distances)
            if isinstance(distances, list):
                distances.clear()
        self._data = b"".join(frames)
        frames.clear()


class Segment(NamedTuple):
    """Frames `low` up to `high` of a block, which a window took from one piece."""

    packed: PackedFrames
    low: int
    high: int
    shard: Shard
    first_number: int | None


class ShuffleInput:
    """One piece of a group. Between windows, its next frame has arrived or it is finished."""

    def __init__(
        self, reading: PieceReading, blocks: AsyncGenerator[Frames, None], has_offsets: bool
    ) -> None:
        self.blocks = blocks
        self._shard = reading.piece.shard
        self._number = reading.mark.number
        self._has_offsets = has_offsets
        self._packed: PackedFrames | None = None
        self._place = 0

    def mark(self) -> Mark | None:
        """Where its next frame is, or `None` if it is finished."""
        if self._packed is None:
            return None
        return Mark(self._packed.start(self._place) if self._has_offsets else None, self._number)

    async def take(self, quota: int, timeslice: Timeslice) -> list[Segment]:
        """The frames that start in the next `quota` bytes, whatever chunks they came in."""
        segments: list[Segment] = []
        if (packed := self._packed or await self._advance(timeslice)) is None:
            return segments
        limit = packed.start(self._place) + quota
        while packed is not None:
            low, high = self._place, packed.count
            if packed.end + _FRAME_COST * (high - low) > limit:
                high = _first_beyond(packed, low, limit)
            if high > low:
                segments.append(Segment(packed, low, high, self._shard, self._number))
                limit -= _FRAME_COST * (high - low)
                self._place = high
                if self._number is not None:
                    self._number += high - low
            if high < packed.count:
                break
            packed = await self._advance(timeslice)
        return segments

    async def _advance(self, timeslice: Timeslice) -> PackedFrames | None:
        self._packed, self._place = None, 0
        await timeslice.yield_if_due()
        async for block in self.blocks:
            await timeslice.yield_if_due()
            if (packed := PackedFrames(block)).count:
                if self._has_offsets:  # Or `size` says little about a third party's frames.
                    packed.pack()
                self._packed = packed
                break
        return self._packed


def _first_beyond(packed: PackedFrames, low: int, limit: int) -> int:
    return bisect_left(
        range(packed.count),
        limit,
        low,
        key=lambda place: packed.start(place) + _FRAME_COST * (place - low),
    )
