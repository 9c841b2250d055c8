"""Small shards that follow one another, as one block.

Handling a block costs more than decoding a small shard does. So each shard's own step and block are
made only when they are needed: for a state, a position, a payload or `by_shard`.
"""

from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate
from typing import Any

from aioshard.batching import Undecoded, View
from aioshard.formats.frames import Decode, Frames, Unsplit
from aioshard.plan.progress import Progress
from aioshard.plan.schedule import Schedule, SmallShards
from aioshard.reading.blocks import Block
from aioshard.reading.produce.ordered_blocks import OrderedBlock, OrderedStep
from aioshard.reading.produce.pieces import whole_reading
from aioshard.shard import Position


class SmallShardsBlock(Block):
    """The frames of several whole shards: those of `steps`, from number `first` on."""

    __slots__ = ("_blocks", "_count", "_first", "_frames", "_schedule", "_shards", "_steps")

    def __init__(
        self, schedule: Schedule, steps: SmallShards, first: int, shards: list[list[Frames]]
    ) -> None:
        parsed = [each for shard in shards for each in shard]
        super().__init__(steps.step(first + len(shards) - 1), sum([s.size for s in parsed]))
        decoders = {None if each.damaged else each.decode for each in parsed}
        self.decode = decoders.pop() if len(decoders) == 1 else None
        self._schedule = schedule
        self._steps = steps
        self._first = first
        self._shards = shards
        self._count: int | None = None
        self._frames: list[Any] | None = None
        self._blocks: tuple[list[OrderedBlock], list[int]] | None = None

    def count(self) -> int:
        return len(self._joined()) if self._count is None else self._count

    def unsplit(self) -> list[Unsplit] | None:
        found = [each._to_split() for shard in self._shards for each in shard]
        return None if None in found else list(filter(None, found))

    def set_count(self, count: int) -> None:
        self._count = count

    def frames(self, low: int, high: int) -> list[Any]:
        frames = self._joined()
        return frames if high - low == len(frames) else frames[low:high]

    def decoder(self, index: int) -> Decode:
        return self._locate(index)[0].parsed.decode

    def undecoded(self, index: int, view: View) -> Undecoded:
        block, place = self._locate(index)
        return block.undecoded(place, view)

    def position(self, index: int) -> Position:
        block, place = self._locate(index)
        return block.position(place)

    def progress(self) -> Callable[[int], Progress]:
        return self._progress

    def parts(self) -> list[OrderedBlock]:
        return self._split()[0]

    def _joined(self) -> list[Any]:
        if self._frames is None:
            frames: list[Any] = []
            for shard in self._shards:
                for each in shard:
                    frames += each.frames()
            self._frames = frames
        return self._frames

    def _progress(self, delivered: int) -> Progress:
        if delivered == self.count():
            return self.step.rest
        block, place = self._locate(delivered - 1)
        return block.progress()(place + 1)

    def _locate(self, index: int) -> tuple[OrderedBlock, int]:
        blocks, firsts = self._split()
        which = bisect_right(firsts, index) - 1
        return blocks[which], index - firsts[which]

    def _split(self) -> tuple[list[OrderedBlock], list[int]]:
        if self._blocks is None:
            blocks: list[OrderedBlock] = []
            for index, parsed in enumerate(self._shards, self._first):
                step = self._steps.step(index)
                ordered = OrderedStep(self._schedule, step, whole_reading(step.pieces[0]), True)
                blocks += [OrderedBlock(ordered, each) for each in parsed]
                blocks[-1].ends_step = True
            self._blocks = blocks, list(accumulate(map(OrderedBlock.count, blocks), initial=0))
        return self._blocks
