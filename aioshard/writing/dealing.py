"""Encoding records and dealing them to shards. It does no I/O, and runs on the caller's thread.

Ctrl-C may strike between any two statements, and the caller may then go on or close. So each
change is prepared first, and made by one assignment on one line. CPython handles no signal
inside such a statement, and only its first store can run out of memory.
"""

from array import array
from collections import OrderedDict
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple

from aioshard.arguments import KIB, MIB
from aioshard.formats.encoders import encoder_for
from aioshard.writing.target import Target

_SMALLEST_CHUNK = 4 * KIB
_LARGEST_CHUNK = 1 * MIB
_PART_COST = 40  # What a bytes object takes beside its content.


class Ending(NamedTuple):
    records: int | None
    size: int


class Chunk(NamedTuple):
    """Bytes for one shard. Its last chunk has an ending."""

    shard: int
    data: bytes
    starts: "array[int]"
    """Where its records start in the shard, if there is to be an index."""
    ending: Ending | None


Ready = OrderedDict[int, Chunk]
"""A queue. Unlike a deque, it can be added to by an assignment."""


class _Open:
    """A shard's next chunk. `offset` bytes, which hold `earlier` records, came before it."""

    __slots__ = ("before", "earlier", "number", "offset", "parts", "previous", "size")

    def __init__(
        self, number: int, offset: int = 0, earlier: int = 0, previous: object = None
    ) -> None:
        self.number = number
        self.offset = self.size = offset
        self.earlier = earlier
        self.previous = previous
        self.before = b""
        self.parts: list[bytes] = []


class Dealer:
    def __init__(self, target: Target, room: int) -> None:
        self._target = target
        self._encoder = encoder_for(target.format, target.names.url(0), target.codec is not None)
        self._open = [_Open(number) for number in range(len(target.names.fixed) or 1)]
        self._records = self._chunks = 0
        self._is_finished = False
        self._chunk_size = max(_SMALLEST_CHUNK, min(_LARGEST_CHUNK, room // len(self._open)))
        self.ready = Ready()

    def add(self, record: Any) -> None:
        """Whatever is raised, the record is wholly in or wholly out; if it is refused, out."""
        records, chunks, encoder = self._records, self._chunks, self._encoder
        shard = self._open[turn := records % len(self._open)]
        data = encoder.encode(record)
        size, limit = shard.size + len(data), self._target.max_size
        if not shard.size or (limit and size + len(encoder.after) > limit):
            self._add_first(turn, record, data, records, chunks)
            shard = self._open[turn]
        else:
            previous, parts = encoder.follows(record, shard.previous), shard.parts
            if shard.size < encoder.head_size:
                encoder.check_head(b"".join([shard.before, *parts, data[: encoder.head_size]]))
            end, new, count = len(parts), (data,), records + 1
            if records != self._records or chunks != self._chunks:
                raise _reentered()
            parts[end:], shard.size, shard.previous, self._records = new, size, previous, count
        held = shard.size - shard.offset + _PART_COST * len(shard.parts)
        if held >= self._chunk_size and shard.size >= encoder.head_size:
            self._seal(turn, ends=False)

    def add_until_ready(self, records: Iterator[Any]) -> bool:
        """Stops when there is a chunk to hand over. Says whether there may be more records."""
        for record in records:
            self.add(record)
            if self.ready:
                return True
        return False

    def finish(self) -> None:
        self._is_finished = True
        for turn, shard in enumerate(self._open):
            if not shard.size:
                if shard.number > turn:  # A numbered shard whose first record was interrupted.
                    continue
                shard.before = self._encoder.when_empty
                shard.size = len(shard.before)
            self._seal(turn, ends=True)

    def _add_first(self, turn: int, record: Any, data: bytes, records: int, chunks: int) -> None:
        """Begin a shard with this record, after ending the one that is too full for it."""
        previous = self._encoder.follows(record, None)
        before, data = self._encoder.as_first(record, data)
        if self._open[turn].size and chunks == self._chunks:
            self._seal(turn, ends=True)
            chunks += 1
        shard = _Open(self._open[turn].number, previous=previous)
        shard.before, shard.parts, shard.size = before, [data], len(before) + len(data)
        self._encoder.accepted()
        if records != self._records or chunks != self._chunks or self._is_finished:
            raise _reentered()
        self._open[turn], self._records = shard, records + 1

    def _seal(self, turn: int, *, ends: bool) -> None:
        records, chunks, shard = self._records, self._chunks, self._open[turn]
        after, count = self._encoder.after if ends else b"", shard.earlier + len(shard.parts)
        starts = array("Q")
        if self._target.index is not None and shard.parts:
            first = shard.offset + len(shard.before)
            starts.extend(accumulate(map(len, shard.parts[:-1]), initial=first))
            starts[0] = shard.offset  # In an index, a byte order mark belongs to the first row.
        if ends:
            ending = Ending(count if self._target.format else None, shard.size + len(after))
            rest = _Open(shard.number + 1)
        else:
            ending, rest = None, _Open(shard.number, shard.size, count, shard.previous)
        chunk = Chunk(shard.number, b"".join([shard.before, *shard.parts, after]), starts, ending)
        if records != self._records or chunks != self._chunks:
            raise _reentered()
        self.ready[chunks], self._open[turn], self._chunks = chunk, rest, chunks + 1


def _reentered() -> RuntimeError:
    return RuntimeError("the writer was used in the middle of this call, as by a signal handler")
