"""Prints records on standard output, a batch at a time."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import typer

from aioshard import Shard
from aioshard.cli.values import as_json
from aioshard.formats.auto import detect_format

Render = Callable[[list[Any]], bytes]


def write(data: bytes) -> None:
    """Write to standard output without a buffer, so that no flush can fail at exit."""
    rest = memoryview(data)
    try:
        while rest:
            rest = rest[os.write(sys.stdout.fileno(), rest) :]
    except BrokenPipeError:
        raise typer.Exit from None  # The pipe's reader, such as `head`, has had enough.


def lines(texts: Iterable[str], errors: str = "surrogateescape") -> bytes:
    return "\n".join([*texts, ""]).encode("utf-8", errors)


def renderer(format_name: str, shards: Sequence[Shard]) -> Render:
    """How to print this format's records. Their type cannot tell: JSON has strings too."""
    if format_name == "auto":
        format_name = detect_format(shards).name
    return _RENDERERS.get(format_name, json_lines)


def _byte_lines(records: list[bytes]) -> bytes:
    data = b"".join(records)
    if data.count(b"\n") == len(records):
        return data
    # A shard's unfinished last line must not run into the next shard's first.
    return b"".join(line if line.endswith(b"\n") else line + b"\n" for line in records)


def _text(records: list[Any]) -> bytes:
    # A shard with no suffix may prove to be in a binary format.
    return lines(records) if isinstance(records[0], str) else json_lines(records)


def _tsv(records: list[list[str]]) -> bytes:
    return lines(map("\t".join, records))


def json_lines(records: list[Any]) -> bytes:
    # Python's escape for a lone surrogate is also JSON's.
    return lines(as_json(records), "backslashreplace")


_RENDERERS: dict[str, Render] = {"byte_lines": _byte_lines, "text": _text, "tsv": _tsv}
