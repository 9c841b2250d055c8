"""Each shard as one record."""

from collections.abc import Iterator
from dataclasses import dataclass

from aioshard.formats.base import Format
from aioshard.formats.frames import Extent, Frames, Parser, too_long
from aioshard.protocols import SplitContext


class _WholeParser(Parser):
    def __init__(self, context: SplitContext, extent: Extent) -> None:
        self._context = context
        self._chunks: list[bytes] = []
        self._size = 0
        self.done = extent.start > 0  # The only other place to resume at is after the record.

    def feed(self, data: bytes) -> Iterator[Frames]:
        self._size += len(data)
        if self._size > self._context.max_record:
            raise too_long(self._context, 0)
        self._chunks.append(data)
        yield from ()

    def finish(self) -> Iterator[Frames]:
        if not self.done:
            data, self._chunks = b"".join(self._chunks), []
            yield Frames([data], [0], len(data))


@dataclass(frozen=True, kw_only=True)
class Whole(Format[bytes]):
    """A shard's `bytes`, decompressed. An empty shard is an empty record. It has no options."""

    name = "whole"

    def make_parser(self, context: SplitContext, head: bytes, extent: Extent) -> Parser:
        return _WholeParser(context, extent)
