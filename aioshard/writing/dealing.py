"""Encoding records and dealing them to shards. It does no I/O, and runs on the caller's thread."""

from array import array
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from aioshard.arguments import KIB, MIB
from aioshard.formats.encoders import encoder_for
from aioshard.writing.target import Target

_SMALLEST_CHUNK = 4 * KIB
_LARGEST_CHUNK = 1 * MIB


class Ending(NamedTuple):
    records: int | None
    starts: "array[int]"


class Chunk(NamedTuple):
    """Bytes for one shard. Its last chunk has an ending."""

    shard: int
    data: bytes
    ending: Ending | None


class _Open:
    __slots__ = ("held", "number", "parts", "previous", "records", "size", "starts")

    def __init__(self, number: int) -> None:
        self.number = number
        self.parts: list[bytes] = []
        self.held = self.size = self.records = 0
        self.starts = array("Q")
        self.previous: object = None


class Dealer:
    def __init__(self, target: Target, room: int) -> None:
        self._target = target
        self._encoder = encoder_for(target.format, target.names.url(0))
        self._open = [_Open(number) for number in range(len(target.names.fixed) or 1)]
        self._turn = 0
        self._chunk_size = max(_SMALLEST_CHUNK, min(_LARGEST_CHUNK, room // len(self._open)))
        self.ready: deque[Chunk] = deque()

    def add(self, record: Any) -> None:
        """Whatever refuses a record does so before anything has changed."""
        encoder, shard, limit = self._encoder, self._open[self._turn], self._target.max_size
        data = encoder.encode(record)
        is_full = limit and shard.records and shard.size + len(data) + len(encoder.after) > limit
        previous = encoder.follows(record, None if is_full else shard.previous)
        if is_full or not shard.records:
            encoder.check_first(record, data)
            encoder.accepted()
            if is_full:
                self._end(shard)
                self._open[0] = shard = _Open(shard.number + 1)
            self._append(shard, encoder.before)
        if self._target.index is not None:
            shard.starts.append(shard.size)
        shard.previous = previous
        shard.records += 1
        self._append(shard, data)
        self._turn = (self._turn + 1) % len(self._open)

    def add_until_ready(self, records: Iterator[Any]) -> bool:
        """Stops when there is a chunk to hand over. Says whether there may be more records."""
        for record in records:
            self.add(record)
            if self.ready:
                return True
        return False

    def finish(self) -> None:
        for shard in self._open:
            if not shard.records and self._encoder.is_settled:
                self._append(shard, self._encoder.before)
            self._end(shard)

    def _append(self, shard: _Open, data: bytes) -> None:
        shard.parts.append(data)
        shard.size += len(data)
        shard.held += len(data) + 40  # What a bytes object takes beside its content.
        if shard.held >= self._chunk_size:
            self._seal(shard, None)

    def _end(self, shard: _Open) -> None:
        shard.parts.append(self._encoder.after)
        self._seal(shard, Ending(shard.records if self._target.format else None, shard.starts))

    def _seal(self, shard: _Open, ending: Ending | None) -> None:
        self.ready.append(Chunk(shard.number, b"".join(shard.parts), ending))
        shard.parts, shard.held = [], 0
