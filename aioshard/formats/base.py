"""What the built-in formats share. They are push parsers: bytes go in, frames come out.

A frame is one undecoded record. Frames travel in blocks that know their offsets, and are decoded
only when they are about to be delivered.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

from aioshard.arguments import KIB
from aioshard.errors import AioshardError, CorruptError, LimitError
from aioshard.protocols import SplitContext

T = TypeVar("T")

BLOCK_SIZE = 256 * KIB  # Even as the shortest records, it is cut within a few milliseconds.

Decode = Callable[[list[Any]], list[Any]]
"""Frames to records, one each. A `ValueError` says that one of the frames is corrupt."""


@dataclass(frozen=True, slots=True)
class Damaged:
    """Stands in for a corrupt record, which so keeps its place in the order."""

    error: CorruptError
    is_last: bool = False
    """Whether the rest of the piece is lost with it."""


class Frames:
    """Consecutive frames of one shard, which start at `starts()` and reach to the offset `end`."""

    __slots__ = ("_frames", "_starts", "damaged", "decode", "end", "size")

    def __init__(
        self,
        frames: list[Any],
        starts: Sequence[int],
        end: int,
        decode: Decode,
        *,
        damaged: bool = False,
    ) -> None:
        self._frames = frames
        self._starts = starts
        self.end = end
        self.size = end - starts[0] if starts else 0
        self.decode = decode
        self.damaged = damaged

    def cut(self) -> list[Any]:
        return self._frames

    def starts(self) -> Sequence[int]:
        return self._starts

    def bare(self, index: int) -> bytes:
        """A record's undecoded bytes without binary framing, for `SingleRecord`."""
        frame: bytes = self.cut()[index]
        return frame

    def stored(self, index: int) -> bytes:
        """A record as the shard holds it, for `MultiRecord`."""
        return self.bare(index)

    def envelope(self) -> tuple[bytes, bytes]:
        """What must come before and after stored records to make a valid file of them."""
        return b"", b""


class Tail(Frames):
    """A block without its first frames."""

    __slots__ = ("_dropped", "_whole")

    def __init__(self, whole: Frames, dropped: int) -> None:
        frames, starts = whole.cut()[dropped:], whole.starts()[dropped:]
        super().__init__(frames, starts, whole.end, whole.decode, damaged=whole.damaged)
        self._whole = whole
        self._dropped = dropped

    def bare(self, index: int) -> bytes:
        return self._whole.bare(index + self._dropped)

    def stored(self, index: int) -> bytes:
        return self._whole.stored(index + self._dropped)

    def envelope(self) -> tuple[bytes, bytes]:
        return self._whole.envelope()


class Cutter(ABC):
    """Cuts one shard. It gives the frames before a fault, and then raises."""

    done = False
    """Whether it has all the bytes that it needs."""

    @abstractmethod
    def feed(self, data: bytes) -> Iterator[Frames]: ...

    @abstractmethod
    def finish(self) -> Iterator[Frames]: ...


class Extent(NamedTuple):
    """The records that start at an offset from `start` up to `stop`.

    If `exact`, a record starts at `start` and so do the bytes fed. Otherwise they begin one byte
    earlier, which tells whether a line starts there.
    """

    start: int = 0
    stop: int | None = None
    exact: bool = True


class Format(ABC, Generic[T]):
    """A built-in format. As an `AsyncSplitter` it gives decoded records."""

    name: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]] = ()

    @property
    def _columns_by(self) -> Literal["name", "position"] | None:
        return None

    @property
    def _in_ranges(self) -> bool:
        """Whether the records that start in any byte range can be found."""
        return False

    @property
    def _order_key(self) -> str:
        """The name, and the options that change which frames a shard has."""
        return self.name

    def _has_head(self, head: bytes) -> bool:
        """Whether these first bytes are enough for the methods that take a `head`."""
        return len(head) >= 16

    def _recognises(self, head: bytes) -> bool:
        """Whether the head has this format's signature, and so is not compressed."""
        return False

    def _can_enter(self, head: bytes) -> bool:
        """Whether a cutter can start at a record in the middle of this plain shard."""
        return True

    def _row_decoder(self) -> Decode:
        """Decodes the frames of a format that has an index, with no look at the shard's head."""
        return unchanged

    def _header(self, context: SplitContext, head: bytes) -> tuple[str, ...] | None:
        """The column names that the shard declares, on which all shards must agree."""
        return None

    @abstractmethod
    def _cutter(self, context: SplitContext, head: bytes, extent: Extent) -> Cutter: ...

    async def split(
        self, chunks: AsyncIterator[bytes], context: SplitContext, /
    ) -> AsyncGenerator[list[T], None]:
        head = b""
        while not self._has_head(head) and (chunk := await anext(chunks, None)) is not None:
            head += chunk
        cutter = self._cutter(context, head, Extent())
        for records in _decoded(cutter.feed(head), context):
            yield records
        async for chunk in chunks:
            for records in _decoded(cutter.feed(chunk), context):
                yield records
        for records in _decoded(cutter.finish(), context):
            yield records


def _decoded(blocks: Iterator[Frames], context: SplitContext) -> Iterator[list[Any]]:
    for block in blocks:
        records: list[Any] = []
        for frame, start in zip(block.cut(), block.starts(), strict=True):
            try:
                records.append(decode_one(block.decode, frame))
            except ValueError as error:
                yield records
                records = []
                context.corrupt(reason_of(error), start)
        yield records


def decode_one(decode: Decode, frame: Any) -> Any:
    if isinstance(frame, Damaged):
        raise frame.error
    return decode([frame])[0]


def reason_of(error: Exception) -> str:
    return error.reason if isinstance(error, AioshardError) else str(error)


def unchanged(frames: list[T]) -> list[T]:
    return frames


def too_long(context: SplitContext, offset: int, hint: str = "") -> LimitError:
    return LimitError(
        f"a record is longer than max_record ({context.max_record:,} bytes); "
        f"raise max_record, or check the format{hint}",
        url=context.shard.url,
        offset=offset,
    )
