"""Cutting at LF, which every line format shares, and `byte_lines`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO
from itertools import accumulate, compress
from operator import not_

from aioshard.formats.base import (
    BLOCK_SIZE,
    Cutter,
    Decode,
    Extent,
    Format,
    Frames,
    too_long,
    unchanged,
)
from aioshard.protocols import SplitContext


class Lines(Frames):
    """Whole lines that are cut when first asked for, by whichever thread consumes them."""

    __slots__ = ("_drops_blanks", "_uncut")

    def __init__(
        self,
        uncut: tuple[bytes, bytes, int, int],
        start: int,
        decode: Decode,
        drops_blanks: bool,
    ) -> None:
        first, _, low, high = uncut
        self._uncut: tuple[bytes, bytes, int, int] | None = uncut
        self._starts = ()
        self._drops_blanks = drops_blanks
        self.size = len(first) + high - low
        self.end = start + self.size
        self.decode = decode
        self.damaged = False

    def cut(self) -> list[bytes]:
        if (uncut := self._uncut) is not None:
            first, data, low, high = uncut
            lines = []
            if high > low:
                buffer = BytesIO(data)  # Shares the bytes; three times as fast as `split`.
                buffer.seek(low)
                lines = buffer.readlines(high - low)
            if first:
                lines.insert(0, first)
            if self._drops_blanks and any(map(bytes.isspace, lines)):
                kept = list(map(not_, map(bytes.isspace, lines)))
                self._starts = list(compress(self._add_up(lines), kept))
                lines = list(compress(lines, kept))
            self._frames, self._uncut = lines, None
        return self._frames

    def starts(self) -> Sequence[int]:
        lines = self.cut()
        if lines and not self._starts:
            self._starts = self._add_up(lines)
        return self._starts

    def _add_up(self, lines: list[bytes]) -> list[int]:
        return list(accumulate(map(len, lines[:-1]), initial=self.end - self.size))


class LineCutter(Cutter):
    """Finds where blocks of whole lines end, and looks at nothing in between."""

    def __init__(
        self, context: SplitContext, extent: Extent, decode: Decode, *, drops_blanks: bool = False
    ) -> None:
        self._context = context
        self._decode = decode
        self._drops_blanks = drops_blanks
        self._stop = extent.stop
        self._seeking = not extent.exact
        self._offset = extent.start - self._seeking  # Of the next byte to be fed.
        self._open_line: list[bytes] = []
        self._open_size = 0
        self.done = extent.stop is not None and extent.start >= extent.stop

    def feed(self, data: bytes) -> Iterator[Frames]:
        if self.done:
            return
        base, low, end = self._offset, 0, len(data)
        self._offset += end
        if self._stop is not None and self._offset >= self._stop:
            if last := data.find(b"\n", max(0, self._stop - 1 - base)) + 1:
                end, self.done = last, True
            elif self._seeking and b"\n" not in data:
                self.done = True
        first = b""
        if self._seeking or self._open_line:
            low = data.find(b"\n") + 1
            if not low:
                if not self._seeking:
                    self._hold(data)
                return
            self._seeking = False
            if self._open_line:
                first = self._close_line(data[:low], base + low)
        step = self._block_size(data)
        while True:
            high = data.rfind(b"\n", low, min(low + step, end)) + 1 or low
            if first or high > low:
                uncut = (first, data, low, high)
                yield Lines(uncut, base + low - len(first), self._decode, self._drops_blanks)
            low = data.find(b"\n", high, end) + 1
            if not low:
                break
            first = self._close_line(data[high:low], base + low)
        if high < end:
            self._hold(data[high:])

    def finish(self) -> Iterator[Frames]:
        if self._open_line:
            line = self._close_line(b"", self._offset)
            yield Lines(
                (line, b"", 0, 0), self._offset - len(line), self._decode, self._drops_blanks
            )

    def _block_size(self, data: bytes) -> int:
        """No line in a block this small needs measuring against `max_record`."""
        long_lines = len(data) > BLOCK_SIZE and data.count(b"\n", 0, 2048) < 16
        return min(4 * BLOCK_SIZE if long_lines else BLOCK_SIZE, self._context.max_record)

    def _hold(self, data: bytes) -> None:
        self._open_line.append(data)
        self._open_size += len(data)
        if self._open_size > self._context.max_record + len(b"\r"):
            raise too_long(self._context, self._offset - self._open_size)

    def _close_line(self, rest: bytes, end: int) -> bytes:
        line = b"".join([*self._open_line, rest])
        self._open_line, self._open_size = [], 0
        excess = len(line) - self._context.max_record
        if excess > 0 and line[-excess:] not in (b"\n", b"\r\n"):
            raise too_long(self._context, end - len(line))
        return line


def has_line_head(head: bytes) -> bool:
    """A first line is enough, so that a slow pipe's records are not held back."""
    return len(head) >= 16 or b"\n" in head


@dataclass(frozen=True)
class ByteLines(Format[bytes]):
    """Lines as `bytes` with their line ends, exactly as a binary file gives them."""

    name = "byte_lines"

    @property
    def _in_ranges(self) -> bool:
        return True

    def _has_head(self, head: bytes) -> bool:
        return has_line_head(head)

    def _cutter(self, context: SplitContext, head: bytes, extent: Extent) -> Cutter:
        return LineCutter(context, extent, unchanged)
