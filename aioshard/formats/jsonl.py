"""JSON Lines, with the results of `json.loads` at the speed of msgspec."""

import json
from dataclasses import dataclass
from typing import Any

import msgspec

from aioshard.formats.suffixes import suffixes_of
from aioshard.formats.text import LineFormat
from aioshard.shard import Shard

_parse = msgspec.json.Decoder().decode

_NOT_JSON_LINES = (
    "this is one JSON {}, not JSON Lines; read it with format='whole' and transform=json.loads"
)


@dataclass(frozen=True, kw_only=True)
class Jsonl(LineFormat[Any]):
    """One JSON value on each line. Blank lines are no records."""

    name = "jsonl"
    suffixes = (".jsonl", ".ndjson", ".jsonlines", ".json")
    _columns_by = "name"
    _drops_blanks = True

    def _objection(self, shard: Shard, line: bytes, alone: bool) -> str | None:
        text = line.strip()
        if text == b"{":
            return _NOT_JSON_LINES.format("document over several lines")
        if text.startswith(b"[") and (
            text.endswith((b"[", b"{", b",")) or (alone and ".json" in suffixes_of(shard.url))
        ):
            return _NOT_JSON_LINES.format("array")
        return super()._objection(shard, line, alone)

    def _decode(self, encoding: str, frames: list[bytes]) -> list[Any]:
        if encoding == "utf-8":
            try:
                return list(map(_parse, frames))
            except (ValueError, msgspec.DecodeError, RecursionError):
                pass
        return [_parse_line(line) for line in self._strings(encoding, frames)]


def _parse_line(line: str) -> Any:
    try:
        try:
            return _parse(line)
        except (ValueError, msgspec.DecodeError):
            # msgspec refuses NaN, lone surrogates and the mark that `cat` leaves between files.
            return json.loads(line.removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        problem = error.msg.removesuffix(" at")
        raise ValueError(
            f"not valid JSON ({problem} at column {error.colno}); JSON Lines has one whole value "
            "on each line"
        ) from None
    except RecursionError:
        raise ValueError("the JSON value is nested too deeply to parse") from None
