"""JSON Lines, with the results of `json.loads` at the speed of msgspec."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec

from aioshard.formats.encoder import CheckHead, Encoder, UnwritableError, same
from aioshard.formats.encodings import TextEncoder
from aioshard.formats.frames import Extent, Frames, Parser
from aioshard.formats.suffixes import suffixes_of
from aioshard.formats.text import LineFormat, lone_cr_problem
from aioshard.protocols import SplitContext
from aioshard.shard import Shard

_parse = msgspec.json.Decoder().decode

_NOT_JSON_LINES = "this is one JSON {}, not JSON Lines; open it with format='json'"
_ONE_ON_EACH_LINE = "; JSON Lines has one whole value on each line, unlike format='json'"


@dataclass(frozen=True, kw_only=True)
class Jsonl(LineFormat[Any]):
    """One JSON value on each line. Blank lines are no records.

    The options `encoding`, `errors` and `newline` are those of `Text`.
    """

    name = "jsonl"
    suffixes = (".jsonl", ".ndjson", ".jsonlines", ".json")
    columns_by = "name"
    line_records = "non-blank"

    def make_parser(self, context: SplitContext, head: bytes, extent: Extent) -> Parser:
        return self._line_parser(context, head, extent, _first_line_problem)

    def decode_arrow(self, frames: Frames, schema: Any, *, drops_others: bool) -> Any:
        from aioshard.formats.native import read_jsonl

        if (encoding := self._encoding_of(frames, Jsonl.decode_frames)) is None:
            return None
        return read_jsonl(frames.joined(), encoding, schema, drops_others=drops_others)

    def make_encoder(self, url: str, check_head: CheckHead) -> Encoder:
        return _JsonlEncoder(self, url, check_head)

    def decode_frames(self, frames: list[bytes], encoding: str | None = None) -> list[Any]:
        encoding = encoding or self._charset.encoding
        texts = partial(self._strings, encoding=encoding)
        return parse_values(frames, encoding, texts, _ONE_ON_EACH_LINE)


def parse_values(
    frames: list[bytes], encoding: str, texts: Callable[[list[bytes]], list[str]], advice: str
) -> list[Any]:
    """Each frame's JSON value. `texts` decodes the frames, and `advice` ends a syntax error."""
    if encoding == "utf-8":
        try:
            return list(map(_parse, frames))
        except (ValueError, msgspec.DecodeError, RecursionError):
            pass
    return [_parse_text(text, advice) for text in texts(frames)]


def _first_line_problem(
    format: LineFormat[Any], shard: Shard, line: bytes, only: bool
) -> str | None:
    text = line.strip()
    if text == b"{":
        return _NOT_JSON_LINES.format("document over several lines")
    if text.startswith(b"[") and (
        text.endswith((b"[", b"{", b",")) or (only and ".json" in suffixes_of(shard.url))
    ):
        return _NOT_JSON_LINES.format("array")
    return lone_cr_problem(format, shard, line, only)


def _parse_text(text: str, advice: str) -> Any:
    try:
        try:
            return _parse(text)
        except (ValueError, msgspec.DecodeError):
            # msgspec refuses NaN, lone surrogates and the BOM that `cat` leaves between files.
            return json.loads(text.removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        problem = error.msg.removesuffix(" at")
        line = f"the record's line {error.lineno}, " if error.lineno > 1 else ""
        reason = f"not valid JSON ({problem} at {line}column {error.colno}){advice}"
        raise ValueError(reason) from None
    except RecursionError:
        raise ValueError("the JSON value is nested too deeply to parse") from None


class _JsonlEncoder(TextEncoder):
    def encode(self, record: Any) -> bytes:
        try:
            data = msgspec.json.encode(record)
            if msgspec.json.decode(data) == record and self._encoding == "utf-8":
                return data + b"\n"
        except (ValueError, TypeError, OverflowError, RecursionError, msgspec.MsgspecError):
            pass
        try:  # Unlike msgspec, `json` writes NaN, lone surrogates and subclasses.
            record = _plain(record)
            text = json.dumps(record, separators=(",", ":"))
            reads_back = same(json.loads(text), record)
        except (TypeError, RecursionError) as error:
            raise UnwritableError(f"the record is not JSON: {error}") from None
        if not reads_back:
            raise ValueError("the keys of a JSON object are str")
        return self._line(text)

    def encode_first(self, record: Any, data: bytes) -> tuple[bytes, bytes]:
        return super().encode_first(_plain(record), data)


def _plain(value: Any) -> Any:
    """The value with lists for tuples, and Python's numbers and strings for NumPy's."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray | numpy.generic):
        kind = value.dtype.kind
        if kind in "biuU" or (kind == "f" and value.dtype.itemsize <= 8):
            return value.tolist()
        if kind in "OT":
            return _plain(value.tolist())
    return value
