"""Blocks of a row format that is read in stored order."""

from collections.abc import Callable
from typing import Any

from aioshard.batching import Origin, Undecoded, View
from aioshard.formats.frames import Damaged, Decode, Frames, Unsplit
from aioshard.plan.progress import Cursor, Mark, Progress
from aioshard.plan.schedule import Schedule, Step
from aioshard.reading.blocks import Block
from aioshard.reading.produce.pieces import PieceReading
from aioshard.shard import Position


class OrderedStep:
    """What the blocks of one step share, when it is read in stored order.

    A block is split into frames only when it is first used, and then takes the next slots.
    """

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
        """The number in its shard of the record in this slot, if it is known."""
        first = self.reading.mark.number
        return None if first is None else first + slot - self.step.cursor.base


class OrderedBlock(Block):
    """Consecutive frames of one piece, less those that belong to other ranks."""

    __slots__ = ("_owed", "_slot", "ordered", "parsed")

    def __init__(self, ordered: OrderedStep, parsed: Frames) -> None:
        super().__init__(ordered.step, parsed.size)
        self.decode = None if parsed.damaged else parsed.decode
        self.ends_step = False
        self.ordered = ordered
        self.parsed = parsed
        self._slot = -1
        self._owed: range | None = None

    def owed(self) -> range:
        """Which of the parsed frames this rank delivers. Safe to repeat after Ctrl-C."""
        if self._owed is not None:
            return self._owed
        table = self.parsed_table
        return self._take_slots(len(self.parsed.frames() if table is None else table))

    def _take_slots(self, total: int) -> range:
        if self._slot < 0:
            self._slot = self.ordered.next_slot
        self.ordered.next_slot = self._slot + total
        self._owed = self.step.cursor.owed(self._slot, total)
        return self._owed

    def unsplit(self) -> list[Unsplit] | None:
        # The producer has already counted the blocks of which only some frames are owed.
        found = self.parsed._to_split() if self._owed is None else None
        return None if found is None else [found]

    def set_count(self, count: int) -> None:
        if self._owed is None:
            self._take_slots(count)

    def count(self) -> int:
        return len(self.owed())

    def frames(self, low: int, high: int) -> list[Any]:
        places, frames = self.owed()[low:high], self.parsed.frames()
        if len(places) == len(frames):
            return frames
        return frames[places.start : places.stop : places.step]

    def all_frames(self) -> Frames:
        return self.parsed

    def parsed_rows(self, low: int, high: int) -> Any:
        places = self.owed()[low:high]
        return self.parsed_table[places.start : places.stop : places.step]

    def decoder(self, index: int) -> Decode:
        return self.parsed.decode

    def undecoded(self, index: int, view: View) -> Undecoded:
        ordered, parsed, place = self.ordered, self.parsed, self.owed()[index]
        data = parsed.stored(place) if view == "stored" else parsed.unframed(place)
        if not isinstance(data, bytes):
            raise TypeError(
                f"a payload needs a splitter that gives bytes, not {type(data).__name__}"
            )
        if ordered.origin is None:
            ordered.origin = Origin(ordered.reading.piece.shard, *parsed.envelope())
        return data, ordered.origin, parsed.starts()[place] if ordered.has_offsets else None

    def position(self, index: int) -> Position:
        ordered, place = self.ordered, self.owed()[index]
        offset = self.parsed.starts()[place] if ordered.has_offsets else None
        return Position(ordered.reading.piece.shard, offset, ordered.number_of(self._slot + place))

    def progress(self) -> Callable[[int], Progress]:
        return self._progress

    def _progress(self, delivered: int) -> Progress:
        if not delivered:
            return self.step.rest  # Only a block that ends its step is asked about no frames.
        ordered, parsed, cursor = self.ordered, self.parsed, self.step.cursor
        place = self.owed()[delivered - 1]
        lost_rest = isinstance(frame := parsed.frames()[place], Damaged) and frame.is_last
        if lost_rest or (self.ends_step and delivered == self.count()):
            return self.step.rest
        slot, offset = self._slot + place, None
        if ordered.has_offsets:
            last = place + 1 == len(parsed.frames())
            offset = parsed.end if last else parsed.starts()[place + 1]
        marks = (Mark(offset, ordered.number_of(slot + 1)),)
        step = ordered.schedule.narrowed(self.step, offset if ordered.reading.divided else None)
        return step.interrupted(
            Cursor(slot + cursor.step, cursor.stop, cursor.step, slot + 1, marks)
        )
