"""Filling and permuting the windows of a shuffled group."""

from array import array
from bisect import bisect_left
from collections.abc import AsyncGenerator

from aioshard.formats.base import Frames
from aioshard.plan.chance import shuffle
from aioshard.plan.epochs import Order
from aioshard.plan.progress import Mark
from aioshard.plan.schedule import Step
from aioshard.reading.blocks import Segment, Window
from aioshard.reading.pieces import PieceReading
from aioshard.tasks import Turns, gather

_FRAME_COST = 64  # Bytes of memory that a frame takes beside its own. Part of the order.


class Lane:
    """One piece of a group. Between windows it has its next frame at hand, or is finished."""

    def __init__(self, reading: PieceReading, blocks: AsyncGenerator[Frames, None]) -> None:
        self.blocks = blocks
        self._shard = reading.piece.shard
        self._number = reading.mark.number
        self._block: Frames | None = None
        self._place = 0

    def mark(self, has_offsets: bool) -> Mark | None:
        if self._block is None:
            return None
        return Mark(self._block.starts()[self._place] if has_offsets else None, self._number)

    async def take(self, quota: int, turns: Turns) -> list[Segment]:
        """The frames that start within the quota. Offsets decide, never where chunks ended."""
        segments: list[Segment] = []
        if (block := self._block or await self._advance()) is None:
            return segments
        reach = block.starts()[self._place] + quota
        while block is not None:
            low, high = self._place, len(block.cut())
            if block.end + _FRAME_COST * (high - low) > reach:
                high = _first_beyond(block, low, reach)
            if high > low:
                segments.append(Segment(block, low, high, self._shard, self._number))
                reach -= _FRAME_COST * (high - low)
                self._place = high
                if self._number is not None:
                    self._number += high - low
            if high < len(block.cut()):
                break
            await turns.share()
            block = await self._advance()
        return segments

    async def _advance(self) -> Frames | None:
        self._place = 0
        self._block = await anext(self.blocks, None)
        while self._block is not None and not self._block.cut():
            self._block = await anext(self.blocks, None)
        return self._block


def _first_beyond(block: Frames, low: int, reach: int) -> int:
    starts = block.starts()
    return bisect_left(
        range(len(starts)),
        reach,
        low,
        key=lambda place: starts[place] + _FRAME_COST * (place - low),
    )


async def windows(
    step: Step, lanes: list[Lane | None], order: Order, has_offsets: bool
) -> AsyncGenerator[Window, None]:
    """The windows that hold a slot that is owed. A lane is `None` once its piece is finished."""
    cursor, turns = step.cursor, Turns()
    while (live := [lane for lane in lanes if lane]) and cursor.owes_from(cursor.next):
        quota = max(1, order.shuffle_buffer // len(live))
        taken = await gather(*(lane.take(quota, turns) for lane in live))
        marks = tuple(lane.mark(has_offsets) if lane else None for lane in lanes)
        lanes = [lane if mark else None for lane, mark in zip(lanes, marks, strict=True)]
        window = Window(step, cursor, [each for part in taken for each in part], marks, has_offsets)
        key = ("window", order.seed, *step.group[:3], cursor.base)
        cursor = window.following
        if owed := window.owed:
            places = array("I", range(window.total))
            for settled in shuffle(places, *key):
                if settled >= owed.stop:
                    break
                await turns.share()
            window.places = places[owed.start : owed.stop : owed.step]
            yield window
        del window, taken  # Or they would live on while the next window fills.
