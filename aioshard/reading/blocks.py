"""What the pump hands over: frames in the order of delivery, each with its place in the plan."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import Any

from aioshard.batching import Origin, Undecoded, View
from aioshard.formats.base import Damaged, Decode, Frames
from aioshard.plan.progress import Cursor, Mark, Progress
from aioshard.plan.schedule import Schedule, Step
from aioshard.reading.produce.pieces import PieceReading
from aioshard.shard import Position


class Block:
    """By itself, a block has no frames: it ends a step, or ends it with a fault."""

    __slots__ = ("decode", "ends_step", "fault", "reach", "sequence", "size", "step")

    def __init__(self, step: Step, size: int = 0, fault: Exception | None = None) -> None:
        self.step = step
        self.size = size
        self.fault = fault
        self.ends_step = True
        self.decode: Decode | None = None
        """Decodes all the frames at once, if they are alike and none is damaged."""
        self.sequence = self.reach = 0

    def count(self) -> int:
        return 0

    def frames(self, low: int, high: int) -> list[Any]:
        return []

    def decoder(self, index: int) -> Decode:
        raise IndexError(index)

    def position(self, index: int) -> Position:
        raise IndexError(index)

    def undecoded(self, index: int, view: View) -> Undecoded:
        raise IndexError(index)

    def parts(self) -> Sequence["Block"]:
        """If it holds several steps, their own blocks."""
        return ()

    def tracker(self) -> Callable[[int], Progress]:
        """Gives what is left after a number of frames: at least one, if the block has any."""
        rest = self.step.rest
        return lambda delivered: rest


class ArrowBlock(Block):
    """Its frames are the rows of a `pyarrow.Table`."""

    __slots__ = ("breaks", "is_heavy", "table")

    def __init__(self, step: Step, size: int) -> None:
        super().__init__(step, size)
        self.table: Any = None
        self.is_heavy = False
        """Whether its rows take too long to decode on the event loop."""
        self.breaks: Sequence[int] = ()
        """Where the parts after its first begin."""

    def group_end(self, index: int) -> int:
        following = bisect_right(self.breaks, index)
        return self.breaks[following] if following < len(self.breaks) else self.count()


class Run:
    """A step that is read in stored order. Its blocks take their slots as they are cut, in turn."""

    __slots__ = ("has_offsets", "next_slot", "origin", "reading", "schedule", "step")

    def __init__(
        self, schedule: Schedule, step: Step, reading: PieceReading, has_offsets: bool
    ) -> None:
        self.schedule = schedule
        self.step = step
        self.reading = reading
        self.has_offsets = has_offsets
        self.next_slot = step.cursor.base
        self.origin: Origin | None = None

    def number_of(self, slot: int) -> int | None:
        first = self.reading.mark.number
        return None if first is None else first + slot - self.step.cursor.base


class StoredBlock(Block):
    __slots__ = ("_owed", "_slot", "run", "source")

    def __init__(self, run: Run, source: Frames) -> None:
        super().__init__(run.step, source.size)
        self.decode = None if source.damaged else source.decode
        self.ends_step = False
        self.run = run
        self.source = source
        self._slot = -1
        self._owed: range | None = None

    def owed(self) -> range:
        """Safe to repeat after Ctrl-C at any point."""
        if self._owed is None:
            total = len(self.source.cut())
            if self._slot < 0:
                self._slot = self.run.next_slot
            self.run.next_slot = self._slot + total
            self._owed = self.step.cursor.owed(self._slot, total)
        return self._owed

    def count(self) -> int:
        return len(self.owed())

    def frames(self, low: int, high: int) -> list[Any]:
        places, frames = self.owed()[low:high], self.source.cut()
        if len(places) == len(frames):
            return frames
        return frames[places.start : places.stop : places.step]

    def decoder(self, index: int) -> Decode:
        return self.source.decode

    def undecoded(self, index: int, view: View) -> Undecoded:
        run, source, place = self.run, self.source, self.owed()[index]
        data = source.stored(place) if view == "stored" else source.bare(place)
        if not isinstance(data, bytes):
            raise TypeError(
                f"a payload needs a splitter that gives bytes, not {type(data).__name__}"
            )
        if run.origin is None:
            run.origin = Origin(run.reading.piece.shard, *source.envelope())
        return data, run.origin, source.starts()[place] if run.has_offsets else None

    def position(self, index: int) -> Position:
        run, place = self.run, self.owed()[index]
        offset = self.source.starts()[place] if run.has_offsets else None
        return Position(run.reading.piece.shard, offset, run.number_of(self._slot + place))

    def tracker(self) -> Callable[[int], Progress]:
        return self._progress

    def _progress(self, delivered: int) -> Progress:
        if not delivered:
            return self.step.rest  # Only a block that ends its step is asked about no frames.
        run, source, cursor = self.run, self.source, self.step.cursor
        place = self.owed()[delivered - 1]
        lost_rest = isinstance(frame := source.cut()[place], Damaged) and frame.is_last
        if lost_rest or (self.ends_step and delivered == self.count()):
            return self.step.rest
        slot, offset = self._slot + place, None
        if run.has_offsets:
            last = place + 1 == len(source.cut())
            offset = source.end if last else source.starts()[place + 1]
        marks = (Mark(offset, run.number_of(slot + 1)),)
        step = run.schedule.narrowed(self.step, offset if run.reading.divided else None)
        return step.interrupted(
            Cursor(slot + cursor.step, cursor.stop, cursor.step, slot + 1, marks)
        )
