"""The window: a block of frames from all the pieces of a group, in a random order."""

from array import array
from bisect import bisect_right
from collections.abc import Callable
from typing import Any

from aioshard.formats.frames import Decode
from aioshard.plan.permutations import shuffle
from aioshard.plan.progress import Cursor, Mark, Progress
from aioshard.plan.schedule import Step
from aioshard.reading.blocks import Block
from aioshard.reading.produce.shuffle_inputs import Segment
from aioshard.runtime.timeslice import Timeslice
from aioshard.shard import Position


class Window(Block):
    """Segments of frames, and the order in which to deliver them, as a list of places.

    A place is an index into `_frames`. If any segment's frames are packed there is no such list,
    and a place has its segment's number in the high bits, and the frame's index in the low ones.
    """

    __slots__ = (
        "_bits",
        "_cursor",
        "_firsts",
        "_frames",
        "_has_offsets",
        "_places",
        "following",
        "owed",
        "segments",
    )

    def __init__(
        self,
        step: Step,
        cursor: Cursor,
        segments: list[Segment],
        marks_after: tuple[Mark | None, ...],
        has_offsets: bool,
    ) -> None:
        size = sum(packed.size * (high - low) // packed.count for packed, low, high, *_ in segments)
        super().__init__(step, size)
        self.ends_step = False
        self.segments = segments
        self._cursor = cursor
        self._has_offsets = has_offsets
        decoders = {None if each.packed.damaged else each.packed.decode for each in segments}
        self.decode = decoders.pop() if len(decoders) == 1 else None
        self._frames: list[Any] | None = (
            [] if all(each.packed.frames for each in segments) else None
        )
        self._firsts: list[int] = []
        self._bits = max((each.high for each in segments), default=0).bit_length()
        self._places = array("I" if len(segments) << self._bits < 1 << 32 else "Q")
        total = sum(each.high - each.low for each in segments)
        self.owed = cursor.owed(cursor.base, total)
        """Which places, after permuting, this rank has to deliver."""
        self.following = cursor._replace(
            next=cursor.next + len(self.owed) * cursor.step,
            base=cursor.base + total,
            marks=marks_after,
        )
        """The cursor of the next window."""

    async def permute(self, seed: int, timeslice: Timeslice) -> None:
        places, owed = self._places, self.owed
        for number, (packed, low, high, _, _) in enumerate(self.segments):
            await timeslice.yield_if_due()
            if self._frames is None:
                first = (number << self._bits) + low
            else:
                first = len(self._frames)
                self._frames += packed.frames[low:high]
            self._firsts.append(first)
            places.extend(range(first, first + high - low))
        for settled in shuffle(places, "window", seed, *self.step.group[:3], self._cursor.base):
            if settled >= owed.stop:
                break
            await timeslice.yield_if_due()
        self._places = places[owed.start : owed.stop : owed.step]

    def count(self) -> int:
        return len(self._places)

    def frames(self, low: int, high: int) -> list[Any]:
        places = self._places[low:high]
        if self._frames is not None:
            return list(map(self._frames.__getitem__, places))
        segments, bits, mask = self.segments, self._bits, (1 << self._bits) - 1
        return [segments[place >> bits].packed.frame(place & mask) for place in places]

    def decoder(self, index: int) -> Decode:
        return self._locate(index)[0].packed.decode

    def position(self, index: int) -> Position:
        segment, distance = self._locate(index)
        offset = segment.packed.start(segment.low + distance) if self._has_offsets else None
        number = None if segment.first_number is None else segment.first_number + distance
        return Position(segment.shard, offset, number)

    def progress(self) -> Callable[[int], Progress]:
        """The function refers to no frames, or a third window would stay in memory."""
        step, cursor, following, count = self.step, self._cursor, self.following, self.count()

        def progress(delivered: int) -> Progress:
            if delivered == count:
                return step.interrupted(following)
            return step.interrupted(cursor._replace(next=cursor.next + delivered * cursor.step))

        return progress

    def _locate(self, index: int) -> tuple[Segment, int]:
        place = self._places[index]
        number = bisect_right(self._firsts, place) - 1
        return self.segments[number], place - self._firsts[number]
