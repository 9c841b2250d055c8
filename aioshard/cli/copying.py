"""Copying records from a reader to a writer. Lines that stay lines are never decoded."""

import codecs
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

from aioshard import Shard, SpecError, SplitContext
from aioshard.cli.output import json_lines
from aioshard.cli.values import as_field
from aioshard.formats import Csv, Jsonl, Text
from aioshard.formats.auto import Unnamed, detect_format
from aioshard.formats.base import Cutter, Extent, Format
from aioshard.formats.compression import codec_by_name
from aioshard.formats.registry import format_named
from aioshard.reading.produce.heads import can_look_at
from aioshard.sync import Client, Reader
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


@dataclass(frozen=True, kw_only=True)
class _CsvWithNulls(Csv):
    """A reader would pass over a row of nulls that was written as bare commas."""

    _quotes_empty_rows = True


_Writing = Format[Any] | str

_UNDECODED = {"text": _UndecodedText(), "tsv": _UndecodedText(), "jsonl": _UndecodedJsonl()}

# By the target's format: what a batch of columnar rows becomes, and the format that writes that.
_FROM_COLUMNS: dict[str, tuple[Callable[[list[Any]], list[Any]], _Writing]] = {
    "jsonl": (lambda rows: json_lines(rows).splitlines(keepends=True), "byte_lines"),
    "csv": (
        lambda rows: [{k: as_field(v) for k, v in row.items()} for row in rows],
        _CsvWithNulls(),
    ),
    "tsv": (lambda rows: [list(map(as_field, row.values())) for row in rows], "tsv"),
}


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

    def __init__(
        self,
        client: Client,
        shards: list[Shard],
        names: Names,
        *,
        format: str,
        compression: str,
        target_format: str,
    ) -> None:
        self._source = source = detect_format(shards) if format == "auto" else format_named(format)
        self._target = _target_format(target_format, names.url(0))
        # How many of the first records each start a shard. `None` if any record may.
        self._firsts = len(names.fixed) or None
        self.reading: Format[Any] | str = source
        if isinstance(source, Unnamed) and _proves_columnar(client, shards, compression):
            self.reading = "auto"
        elif isinstance(source, Unnamed):
            # Lines without a suffix, as from a pipe, are taken to be what the target says.
            wanted = self._target or "text"
            for_text = _UNDECODED.get(wanted, _UNDECODED["text"]) if wanted in _LINES else Text()
            self.reading = _Discovered(for_text)
        elif self._target in (None, source.name, "byte_lines"):
            self.reading = _UNDECODED.get(source.name, source)

    def begin(self, reader: Reader[Any]) -> tuple[Iterator[list[Any]], _Writing]:
        is_columnar = reader.schema is not None
        rest = reader.batches(_BATCH)
        first = next(rest, None)
        batches = chain([first] if first else [], rest)
        if is_columnar:
            return self._from_columns(batches)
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

    def _from_columns(self, batches: Iterator[list[Any]]) -> tuple[Iterator[list[Any]], _Writing]:
        if self._target is None:
            raise SpecError(
                "a columnar format cannot be written; end the target's name with .jsonl, .csv or "
                ".tsv, or pass --target-format"
            )
        convert, writing = _FROM_COLUMNS.get(self._target, (list, self._target))
        return map(convert, batches), writing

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


def _proves_columnar(client: Client, shards: list[Shard], compression: str) -> bool:
    """A reader looks for a columnar signature only if it is given no format, so ask such a one."""
    first = next(filter(can_look_at, shards), None)
    if first is None or codec_by_name(first.url):
        return False
    with client.open(first, compression=compression) as reader:
        return reader.schema is not None


def _target_format(given: str, url: str) -> str | None:
    known = detect_format([Shard(url)]) if given == "auto" else format_named(given)
    return None if isinstance(known, Unnamed) else known.name
