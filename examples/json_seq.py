"""A format of your own: JSON text sequences (RFC 7464), with ranks, resuming, tables and writing.

Each record is the byte 0x1E, a JSON value that may span lines, and a line feed. JSON never holds a
bare 0x1E, so a parser can start anywhere and search for the next record.

    python examples/json_seq.py SPEC
"""

import json
import sys
from collections.abc import Iterator
from typing import Any

import aioshard
from aioshard import LimitError, SplitContext
from aioshard.formats import Encoder, Extent, Format, Frames, IndexKind, Parser

SEPARATOR = b"\x1e"


class JsonSeqParser(Parser):
    def __init__(self, context: SplitContext, extent: Extent) -> None:
        self.context, self.extent = context, extent
        self.pending = bytearray()  # The unfinished frame.
        self.offset = extent.first_byte  # Where that frame starts.

    def feed(self, data: bytes) -> Iterator[Frames]:
        rest, *others = data.split(SEPARATOR)
        self.pending += rest
        if others:
            *frames, last = bytes(self.pending), *(SEPARATOR + each for each in others)
            self.pending = bytearray(last)
            yield from self.complete(frames)
        if not self.done and len(self.pending) > self.context.max_record:
            raise self.too_long()

    def finish(self) -> Iterator[Frames]:
        return self.complete([bytes(self.pending)])

    def complete(self, frames: list[bytes]) -> Iterator[Frames]:
        """Yield those of the frames that start within the extent."""
        kept, starts, (start, stop, _) = [], [], self.extent
        for frame in frames:
            if (stop is not None and self.offset >= stop) or len(frame) > self.context.max_record:
                break
            if frame and self.offset >= start:
                kept.append(frame)
                starts.append(self.offset)
            self.offset += len(frame)
        self.done = stop is not None and self.offset >= stop
        if kept:
            yield Frames(kept, starts, self.offset)
        if not self.done and len(frame) > self.context.max_record:
            raise self.too_long()

    def too_long(self) -> LimitError:
        url = self.context.shard.url
        return LimitError("a record is longer than max_record", url=url, offset=self.offset)


class JsonSeqEncoder(Encoder):
    def encode(self, record: Any) -> bytes:
        return SEPARATOR + json.dumps(record).encode() + b"\n"


class JsonSeq(Format[Any]):
    name = "json_seq"
    suffixes = (".json-seq",)
    divisible = True
    columns_by = "name"
    index_kinds = (IndexKind("seqidx", (".seqidx",)),)

    def make_parser(self, context: SplitContext, head: bytes, extent: Extent) -> Parser:
        return JsonSeqParser(context, extent)

    def decode_frames(self, frames: list[bytes]) -> list[Any]:
        if not all(frame.startswith(SEPARATOR) and frame.endswith(b"\n") for frame in frames):
            raise ValueError("a record must start with 0x1E and end with a line feed")
        return [json.loads(frame[1:]) for frame in frames]

    def make_encoder(self, url: str, check_head: object) -> Encoder:
        return JsonSeqEncoder()


if __name__ == "__main__":
    print(sum(1 for _ in aioshard.sync.open(sys.argv[1], format=JsonSeq())), "records")
