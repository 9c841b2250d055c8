"""Copying records from a reader to a writer. Lines that stay lines are never decoded."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

from aioshard import Shard, SpecError, SplitContext
from aioshard.formats import Jsonl, Text
from aioshard.formats.auto import Unnamed, detect_format
from aioshard.formats.base import Cutter, Extent, Format
from aioshard.formats.registry import format_named
from aioshard.sync import Reader
from aioshard.writing.target import Names

_BATCH = 1024
_LINES = {"byte_lines", "text", "jsonl", "tsv"}
_MARK = codecs.BOM_UTF8


@dataclass(frozen=True, kw_only=True)
class _UndecodedText(Text):
    """Unlike `byte_lines`, it leaves out a file's byte order mark, and turns UTF-16 into UTF-8."""

    def _decode(self, encoding: str, frames: list[bytes]) -> list[Any]:
        return frames


@dataclass(frozen=True, kw_only=True)
class _UndecodedJsonl(Jsonl):
    def _decode(self, encoding: str, frames: list[bytes]) -> list[Any]:
        return frames


_UNDECODED = {"text": _UndecodedText(), "tsv": _UndecodedText(), "jsonl": _UndecodedJsonl()}


class _Discovered(Unnamed):
    """Tells which format the shards proved to have, and reads text with `for_text`."""

    def __init__(self, for_text: Format[Any]) -> None:
        super().__init__()
        self._for_text = for_text

    def found(self) -> str:
        return next(iter(self._examples), self).name

    def _cutter(self, context: SplitContext, head: bytes, extent: Extent) -> Cutter:
        usual = super()._cutter(context, head, extent)
        return usual if self._recognises(head) else self._for_text._cutter(context, head, extent)


class Copy:
    """Open a reader with `reading`, and `begin` gives what to write, and in which format."""

    def __init__(self, shards: list[Shard], format: str, names: Names, target_format: str) -> None:
        self._source = source = detect_format(shards) if format == "auto" else format_named(format)
        self._target = _target_format(target_format, names.url(0))
        # How many of the first records each start a shard. `None` if any record may.
        self._firsts = len(names.fixed) or None
        self.reading: Format[Any] = source
        if isinstance(source, Unnamed):
            # Lines without a suffix, as from a pipe, are taken to be what the target says.
            wanted = self._target or "text"
            for_text = _UNDECODED.get(wanted, _UNDECODED["text"]) if wanted in _LINES else Text()
            self.reading = _Discovered(for_text)
        elif self._target in (None, source.name, "byte_lines"):
            self.reading = _UNDECODED.get(source.name, source)

    def begin(self, reader: Reader[Any]) -> tuple[Iterator[list[Any]], str]:
        rest = reader.batches(_BATCH)
        first = next(rest, None)
        batches = chain([first] if first else [], rest)
        source = self._source.name
        if isinstance(self.reading, _Discovered):
            source = self.reading.found()
            if source == "text" and self._target in _LINES:
                source = self._target
        target = self._target or source
        if {source, target} <= _LINES and (source == target or "byte_lines" in (source, target)):
            drops_mark = source == target and source in ("text", "tsv")
            return self._as_lines(batches, drops_mark), "byte_lines"
        return batches, target

    def _as_lines(self, batches: Iterator[list[bytes]], drops_mark: bool) -> Iterator[list[bytes]]:
        done = 0
        for lines in batches:
            if not all(map(bytes.endswith, lines, repeat(b"\n"))):
                lines = [line if line.endswith(b"\n") else line + b"\n" for line in lines]
            if drops_mark and any(map(bytes.startswith, lines, repeat(_MARK))):
                lines = [self._protected(line, number) for number, line in enumerate(lines, done)]
            done += len(lines)
            yield lines

    def _protected(self, line: bytes, number: int) -> bytes:
        """A record that starts with U+FEFF would lose it at the start of a file."""
        if not line.startswith(_MARK):
            return line
        if self._firsts is None and number:
            raise SpecError(
                f"record {number + 1:,} starts with a byte order mark, which it would lose at the "
                "start of a shard; name a target with @N, or pass --format byte_lines"
            )
        return _MARK + line if number < (self._firsts or 1) else line


def _target_format(given: str, url: str) -> str | None:
    known = detect_format([Shard(url)]) if given == "auto" else format_named(given)
    return None if isinstance(known, Unnamed) else known.name
