"""Small shards that follow one another, as one block.

A block costs more than a small shard's records do. So each shard's own step and block are made only
if someone asks: for a state, a position, a payload or `by_shard`.
"""

from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate
from typing import Any

from aioshard.batching import Undecoded, View
from aioshard.formats.base import Decode, Frames
from aioshard.plan.progress import Progress
from aioshard.plan.schedule import Schedule, Series
from aioshard.reading.blocks import Block, Run, StoredBlock
from aioshard.reading.produce.pieces import whole_reading
from aioshard.shard import Position


class Strand(Block):
    """`shards` holds the frames of each of a series' shards, from its `first` on."""

    __slots__ = ("_blocks", "_first", "_frames", "_schedule", "_series", "_shards")

    def __init__(
        self, schedule: Schedule, series: Series, first: int, shards: list[list[Frames]]
    ) -> None:
        sources = [source for shard in shards for source in shard]
        super().__init__(series.step(first + len(shards) - 1), sum([s.size for s in sources]))
        decoders = {None if source.damaged else source.decode for source in sources}
        self.decode = decoders.pop() if len(decoders) == 1 else None
        self._schedule = schedule
        self._series = series
        self._first = first
        self._shards = shards
        self._frames: list[Any] | None = None
        self._blocks: tuple[list[StoredBlock], list[int]] | None = None

    def count(self) -> int:
        if self._frames is None:
            frames: list[Any] = []
            for shard in self._shards:
                for source in shard:
                    frames += source.cut()
            self._frames = frames
        return len(self._frames)

    def frames(self, low: int, high: int) -> list[Any]:
        frames = self._frames or []
        return frames if high - low == len(frames) else frames[low:high]

    def decoder(self, index: int) -> Decode:
        return self._locate(index)[0].source.decode

    def undecoded(self, index: int, view: View) -> Undecoded:
        block, place = self._locate(index)
        return block.undecoded(place, view)

    def position(self, index: int) -> Position:
        block, place = self._locate(index)
        return block.position(place)

    def tracker(self) -> Callable[[int], Progress]:
        return self._progress

    def parts(self) -> list[StoredBlock]:
        return self._split()[0]

    def _progress(self, delivered: int) -> Progress:
        if delivered == self.count():
            return self.step.rest
        block, place = self._locate(delivered - 1)
        return block.tracker()(place + 1)

    def _locate(self, index: int) -> tuple[StoredBlock, int]:
        blocks, firsts = self._split()
        which = bisect_right(firsts, index) - 1
        return blocks[which], index - firsts[which]

    def _split(self) -> tuple[list[StoredBlock], list[int]]:
        if self._blocks is None:
            blocks: list[StoredBlock] = []
            for index, sources in enumerate(self._shards, self._first):
                step = self._series.step(index)
                run = Run(self._schedule, step, whole_reading(step.pieces[0]), True)
                blocks += [StoredBlock(run, source) for source in sources]
                blocks[-1].ends_step = True
            self._blocks = blocks, list(accumulate(map(StoredBlock.count, blocks), initial=0))
        return self._blocks
