"""The parser of the formats that declare their lengths.

Such a format is written as a generator that takes bytes from an `Unpacker` and emits frames to it.
It is suspended where the bytes run out, so it never sees where chunks end.
"""

from collections.abc import Callable, Generator, Iterator
from typing import Any, TypeVar

from aioshard.errors import AioshardError, CorruptError
from aioshard.formats.frames import BLOCK_SIZE, Damaged, Extent, Frames, Parser
from aioshard.protocols import SplitContext

T = TypeVar("T")

Steps = Generator[bool, None, T]
"""Such a generator. It yields `True` to ask for the next chunk, and `False` to end a block."""
Read = Callable[["Unpacker"], Steps[None]]

# A block ends at either limit. Parsing time goes by records, so long ones may fill more bytes.
_BLOCK_RECORDS = 4096
_BLOCK_BYTES = 4 * BLOCK_SIZE


class UnpackedFrames(Frames):
    __slots__ = ("extras",)

    extras: dict[int, Any]
    """By a record's offset, what `stored` needs besides the frame."""


class Unpacker:
    """One shard's bytes, of which `data[at:]` are unread, and the block that is being filled."""

    def __init__(self, context: SplitContext, start: int) -> None:
        self.context = context
        self.data = b""
        self.at = 0
        self.base = start
        """The offset of `data` in the shard."""
        self.ended = False
        self.end = start
        """Where a parser would start to give the next frame."""
        self.begin_block()

    def begin_block(self) -> None:
        self.frames: list[Any] = []
        self.starts: list[int] = []
        self.extras: dict[int, Any] = {}
        self.damaged = False

    @property
    def offset(self) -> int:
        return self.base + self.at

    @property
    def is_full(self) -> bool:
        size = self.end - self.starts[0] if self.starts else 0
        return len(self.starts) >= _BLOCK_RECORDS or size >= _BLOCK_BYTES

    def loop_bounds(self, overhead: int) -> tuple[range, int]:
        """Bounds for a fast loop over `data`: its iterations, and the index at which to stop.

        Records of `overhead` bytes besides their payload then need no check of `max_record`.
        """
        span = min(_BLOCK_BYTES, self.context.max_record + overhead)
        return range(_BLOCK_RECORDS - len(self.starts)), min(len(self.data), self.at + span)

    def advance(self, at: int) -> None:
        """Consume `data` up to the index at which a fast loop stopped."""
        self.at = at
        self.end = self.base + at

    def take(self, size: int) -> Steps[bytes]:
        """The next bytes, copied once. They are fewer only if the shard ends."""
        low, high = self.at, self.at + size
        if high <= len(self.data):
            self.at = high
            return self.data[low:high]
        parts: list[bytes | memoryview] = [memoryview(self.data)[low:]]
        while high > len(self.data) and not self.ended:
            high -= len(self.data)
            yield True
            parts.append(self.data if high >= len(self.data) else memoryview(self.data)[:high])
        self.at = min(high, len(self.data))
        return b"".join(parts)

    def skip(self, size: int) -> Steps[bool]:
        """Skip bytes without keeping them, and say whether the shard had them all."""
        while size > (left := len(self.data) - self.at):
            if self.ended:
                return False
            size -= left
            yield True
        self.at += size
        return True

    def emit(self, frame: object, start: int, end: int, extra: object = None) -> None:
        self.frames.append(frame)
        self.starts.append(start)
        self.end = end
        if extra is not None:
            self.extras[start] = extra

    def emit_damaged(self, reason: str, start: int, end: int) -> None:
        self.emit(Damaged(self.corrupt(reason, start)), start, end)
        self.damaged = True

    def corrupt(self, reason: str, offset: int) -> CorruptError:
        return CorruptError(reason, url=self.context.shard.url, offset=offset)

    def malformed(self, reason: str, start: int) -> CorruptError:
        """The error for a bad header. At offset 0, the wrong format is the likelier cause."""
        hint = "the file is damaged" if start else "check the format and the compression"
        return self.corrupt(f"{reason}; {hint}", start)

    def cut_short(self, start: int, where: str = "inside a record") -> CorruptError:
        reason = f"the shard ends {where}, after {self.base + len(self.data):,} bytes"
        return self.corrupt(f"{reason}; copy or write it again", start)


class UnpackingParser(Parser):
    def __init__(
        self, context: SplitContext, extent: Extent, read: Read, kind: type[UnpackedFrames]
    ) -> None:
        self._unpacker = Unpacker(context, extent.start)
        self._steps = read(self._unpacker)
        self._kind = kind

    def feed(self, data: bytes) -> Iterator[Frames]:
        unpacker = self._unpacker
        unpacker.base += len(unpacker.data)
        unpacker.data, unpacker.at = data, 0
        try:
            for wants_more in self._steps:
                yield from self._flush()
                if wants_more:
                    return
        except AioshardError:
            yield from self._flush()  # The frames before the damage.
            raise
        yield from self._flush()

    def finish(self) -> Iterator[Frames]:
        self._unpacker.ended = True
        return self.feed(b"")

    def _flush(self) -> Iterator[Frames]:
        unpacker = self._unpacker
        if unpacker.frames:
            block = self._kind(
                unpacker.frames, unpacker.starts, unpacker.end, damaged=unpacker.damaged
            )
            block.extras = unpacker.extras
            unpacker.begin_block()
            yield block
