"""Blocks: what a producer puts in the channel, and a consumer decodes."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import Any

from aioshard.batching import Undecoded, View
from aioshard.formats.frames import Decode, Frames, Unsplit
from aioshard.plan.progress import Progress
from aioshard.plan.schedule import Step
from aioshard.reading.records import Encoded, Outcome
from aioshard.runtime.signals import Signal
from aioshard.shard import Position


class Block:
    """Frames in the order of delivery, which know their positions and the progress after each.

    Subclasses hold the frames. This class has none, and only ends its step, perhaps with an error.
    """

    __slots__ = (
        "__weakref__",
        "bytes_so_far",
        "decode",
        "ends_step",
        "fault",
        "parsed_table",
        "parsing",
        "sequence",
        "size",
        "step",
    )

    def __init__(self, step: Step, size: int = 0, fault: Exception | None = None) -> None:
        self.step = step
        self.size = size
        self.fault = fault
        self.ends_step = True
        self.decode: Decode | None = None
        """Decodes any of the frames together. `None` if they differ in kind, or one is damaged."""
        self.sequence = self.bytes_so_far = 0
        """Set by the channel: its place there, and the bytes that were put up to its end."""
        self.parsing: Signal | None = None
        """If a thread parses its frames to Arrow: set when that has ended."""
        self.parsed_table: Any = None
        """What that thread made of `all_frames`, unless they must be decoded."""

    def count(self) -> int:
        return 0

    def unsplit(self) -> list[Unsplit] | None:
        """Its frames, if they are not counted yet and a worker process can split them."""
        return None

    def set_count(self, count: int) -> None:
        """Take a worker's count, so that `count` need not split. Blocks are counted in order."""

    def frames(self, low: int, high: int) -> list[Any]:
        return []

    def decoder(self, index: int) -> Decode:
        """The function that decodes this one frame."""
        raise IndexError(index)

    def encoded(self, low: int, high: int, *, to_pickle: bool = False) -> Encoded:
        """These frames with their decoders. To be pickled, they must refer to nothing large."""
        decode = self.decode or [self.decoder(index) for index in range(low, high)]
        return Encoded(self.frames(low, high), decode)

    def all_frames(self) -> Frames:
        """For parsing on another thread. It may have frames that this rank does not deliver."""
        assert self.decode is not None
        return Frames(self.frames(0, self.count()), (), 0, decode=self.decode)

    def parsed_rows(self, low: int, high: int) -> Any:
        """These frames' rows of `parsed_table`."""
        return self.parsed_table.slice(low, high - low)

    def position(self, index: int) -> Position:
        raise IndexError(index)

    def undecoded(self, index: int, view: View) -> Undecoded:
        raise IndexError(index)

    def parts(self) -> Sequence["Block"]:
        """If it holds several steps, the blocks of each."""
        return ()

    def progress(self) -> Callable[[int], Progress]:
        """A function that gives what is left after a number of its frames, at least one if any."""
        rest = self.step.rest
        return lambda delivered: rest


class ArrowBlock(Block):
    """A block whose frames are the rows of a `pyarrow.Table`."""

    __slots__ = ("breaks", "is_heavy")

    def __init__(self, step: Step, size: int) -> None:
        super().__init__(step, size)
        self.is_heavy = False
        """Whether its rows take too long to decode on the event loop."""
        self.breaks: Sequence[int] = ()
        """The rows at which `AsArrow(None)` cuts: for `shuffle_parts`, or for a column's size."""

    def table(self, low: int, high: int, kept: Sequence[int]) -> Any:
        """Those of these rows whose distance from `low` is in `kept`. Raises `CorruptError`."""
        raise NotImplementedError

    def row_group_end(self, index: int) -> int:
        following = bisect_right(self.breaks, index)
        return self.breaks[following] if following < len(self.breaks) else self.count()


class WorkerBlock(Block):
    """Frames `low` up to `high` of another block, with their outcome if a worker decoded them."""

    __slots__ = ("block", "high", "low", "outcome", "view")

    def __init__(self, block: Block, low: int, high: int, size: int, view: View | None) -> None:
        super().__init__(block.step, size)
        self.block, self.low, self.high = block, low, high
        self.view = view
        """The view that the worker decodes for, or `None` if no worker is needed."""
        self.outcome: Outcome | None = None
