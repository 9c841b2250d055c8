"""`format="auto"`: by name, then by a binary format's signature, and otherwise text."""

import re
from collections.abc import Sequence
from typing import Any

from aioshard.errors import SpecError
from aioshard.formats.base import Cutter, Extent, Format
from aioshard.formats.compression import BY_SUFFIX as CODEC_SUFFIXES
from aioshard.formats.registry import BUILT_IN, format_named
from aioshard.formats.strangers import refuse_by_suffix
from aioshard.formats.suffixes import one_of_each_ending, suffixes_of
from aioshard.protocols import SplitContext
from aioshard.shard import Shard
from aioshard.urls import redact

_BY_SUFFIX = {suffix: each for each in BUILT_IN for suffix in each.suffixes}
_SIGNED = [each for each in BUILT_IN if type(each)._recognises is not Format._recognises]
_TEXT = format_named("text")
_LINE_OF_TEXT = re.compile(rb"[^\0-\x08]{2,64}?\n")


def detect_format(shards: Sequence[Shard]) -> Format[Any]:
    """The one format that the shards' names give, or `Unnamed` if they give none."""
    examples: dict[Format[Any], Shard] = {}
    named = False
    for shard in one_of_each_ending(shards):
        suffixes = suffixes_of(shard.url)
        suffix = next((s for s in suffixes if s in _BY_SUFFIX or s not in CODEC_SUFFIXES), "")
        refuse_by_suffix(suffix, shard.url)
        named |= suffix in _BY_SUFFIX
        examples.setdefault(_BY_SUFFIX.get(suffix, _TEXT), shard)
    if len(examples) > 1:
        raise _mixed(examples)
    return next(iter(examples)) if named else Unnamed()


def _mixed(examples: dict[Format[Any], Shard]) -> SpecError:
    (one, first), (other, second), *_ = examples.items()
    return SpecError(
        f"the shards mix formats: {redact(first.url)} is {one.name} and "
        f"{redact(second.url)} is {other.name}; narrow the spec, or pass format="
    )


class Unnamed(Format[Any]):
    """Goes by each shard's head, so it costs no request and works on a pipe. It serves one reader.

    It is planned as text; a shard that proves to be binary is not divided.
    """

    name = _TEXT.name

    def __init__(self) -> None:
        self._examples: dict[Format[Any], Shard] = {}

    @staticmethod
    def format_of(head: bytes) -> Format[Any]:
        return next((each for each in _SIGNED if each._recognises(head)), _TEXT)

    @property
    def _in_ranges(self) -> bool:
        return True

    def _has_head(self, head: bytes) -> bool:
        return all(each._has_head(head) for each in _SIGNED) or bool(_LINE_OF_TEXT.match(head))

    def _recognises(self, head: bytes) -> bool:
        return self.format_of(head) is not _TEXT

    def _can_enter(self, head: bytes) -> bool:
        return self.format_of(head) is _TEXT and _TEXT._can_enter(head)

    def _cutter(self, context: SplitContext, head: bytes, extent: Extent) -> Cutter:
        found = self.format_of(head)
        if head:
            self._examples.setdefault(found, context.shard)
            if found is not next(iter(self._examples)):
                raise _mixed(self._examples)
        return found._cutter(context, head, extent)
