"""Checking that the bytes which an index points at are exactly one record."""

import codecs
from collections.abc import Sequence
from itertools import chain
from typing import Any

from aioshard.errors import CorruptError, LimitError, SpecError
from aioshard.formats.base import Format, parse_bytes
from aioshard.formats.frames import Damaged
from aioshard.formats.registry import BUILT_IN
from aioshard.index.files import stale
from aioshard.index.offsets import Offsets
from aioshard.protocols import SplitContext

_LF = ord("\n")


class Framing:
    """How one format's rows are fetched and checked."""

    lead = 0
    """Bytes before a row that its check needs."""

    def __init__(self, format: Format[Any]) -> None:
        self.format = format
        self.kinds = format.index_kinds

    def frames(self, offsets: Offsets, starts: Sequence[int], fetched: list[bytes]) -> list[Any]:
        """A frame for each range, or `Damaged`."""
        return [self._frame(offsets, *each) for each in zip(starts, fetched, strict=True)]

    def begins_last_row(self, offsets: Offsets, start: int, data: bytes) -> bool:
        """Whether these can be the first bytes of a row that is longer than they are."""
        try:
            return not any(self._parse(offsets, start, data, finish=False))
        except (CorruptError, LimitError):
            return False

    def _parse(self, offsets: Offsets, start: int, data: bytes, *, finish: bool) -> list[list[Any]]:
        context = SplitContext(offsets.shard, offsets.shard.size or 1)
        return [b.frames() for b in parse_bytes(self.format, context, data, start, finish=finish)]

    def _frame(self, offsets: Offsets, start: int, data: bytes) -> Any:
        try:
            [frame] = chain.from_iterable(self._parse(offsets, start, data, finish=True))
        except (ValueError, LimitError):
            return misfit(offsets, start, "record")
        return frame


class LineFraming(Framing):
    """Checks a row by its line ends alone, the one before it included."""

    lead = 1

    @property
    def shortest(self) -> int:
        """The fewest bytes, with the LF before it, at which a row cannot be a blank line."""
        return 4 if self.format.line_records == "non-blank" else 2

    def frames(self, offsets: Offsets, starts: Sequence[int], fetched: list[bytes]) -> list[Any]:
        shortest = self.shortest
        return [
            data[1:]
            if start and data[0] == _LF and data.find(_LF, 1) + 1 == len(data) >= shortest
            else self._frame(offsets, start, data)
            for start, data in zip(starts, fetched, strict=True)
        ]

    def begins_last_row(self, offsets: Offsets, start: int, data: bytes) -> bool:
        line = self.line_start(start, data)
        return line is not None and b"\n" not in line

    def line_start(self, start: int, data: bytes) -> bytes | None:
        """The bytes from where the row starts, if a line does start there."""
        if start:
            return data[1:] if data.startswith(b"\n") else None
        return data.removeprefix(codecs.BOM_UTF8) if self.format.is_text else data

    def _frame(self, offsets: Offsets, start: int, data: bytes) -> Any:
        """The slow path, for the first and last rows, blank lines and wrong offsets."""
        line = self.line_start(start, data)
        at_end = max(0, start - 1) + len(data) == offsets.shard.size
        if line and (at_end or line.endswith(b"\n")):
            if self.format.line_records == "non-blank":
                line = line.strip()
            if line and b"\n" not in line[:-1]:
                return line
        return misfit(offsets, start, "line")


def misfit(offsets: Offsets, start: int, what: str) -> Damaged:
    """The frame for a row that the index misplaces. `is_last` tells it from a damaged record."""
    error = stale(offsets.shard, offsets.index, f"a row is not one whole {what}", start)
    return Damaged(error, is_last=True)


def framing_for(format: Format[Any]) -> Framing:
    if not format.index_kinds:
        names = ", ".join(each.name for each in BUILT_IN if each.index_kinds)
        raise SpecError(f"only these formats have an index: {names}, and any with index_kinds")
    if format.line_records and not format.can_seek(b""):
        raise SpecError("an index needs lines that end in the byte LF; save the files as UTF-8")
    return LineFraming(format) if format.line_records else Framing(format)
