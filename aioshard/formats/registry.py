"""Formats by name, and `"auto"`."""

from collections.abc import Sequence
from typing import Any

from aioshard.errors import SpecError
from aioshard.formats.base import Format
from aioshard.formats.compression import BY_SUFFIX
from aioshard.formats.jsonl import Jsonl
from aioshard.formats.lines import ByteLines
from aioshard.formats.recordio import RecordIO
from aioshard.formats.suffixes import suffixes_of
from aioshard.formats.tar import Tar
from aioshard.formats.text import Text, Tsv
from aioshard.formats.tfrecord import TFRecord
from aioshard.formats.whole import Whole
from aioshard.shard import Shard
from aioshard.urls import redact

_BUILT_IN: tuple[Format[Any], ...] = (
    ByteLines(),
    Text(),
    Jsonl(),
    Tsv(),
    RecordIO(),
    TFRecord(),
    Tar(),
    Whole(),
)
_BY_NAME = {each.name: each for each in _BUILT_IN}
_BY_SUFFIX = {suffix: each for each in _BUILT_IN for suffix in each.suffixes}


def format_named(name: str) -> Format[Any]:
    if name not in _BY_NAME:
        raise SpecError(f"unknown format {name!r}; choose one of auto, {', '.join(_BY_NAME)}")
    return _BY_NAME[name]


def detect_format(shards: Sequence[Shard]) -> Format[Any]:
    """The one format that the shards' names give."""
    examples: dict[Format[Any], Shard] = {}
    for suffixes, shard in {suffixes_of(shard.url): shard for shard in shards}.items():
        suffix = next((each for each in suffixes if each not in BY_SUFFIX), "")
        examples.setdefault(_BY_SUFFIX.get(suffix, _BY_NAME["text"]), shard)
    if len(examples) > 1:
        (one, first), (other, second), *_ = examples.items()
        raise SpecError(
            f"the shards mix formats: {redact(first.url)} is {one.name} and "
            f"{redact(second.url)} is {other.name}; narrow the spec, or pass format="
        )
    return next(iter(examples), _BY_NAME["text"])
