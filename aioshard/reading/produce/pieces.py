"""Reading one piece from a mark: which bytes to fetch, and the frames that they give."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from aioshard.arguments import KIB, MIB
from aioshard.errors import AioshardError, CorruptError, StateError, UnavailableError
from aioshard.fetch.stream import Span, Stream
from aioshard.formats.base import Format, parse_bytes
from aioshard.formats.compression import Codec
from aioshard.formats.frames import (
    ARROW_BLOCK_SIZE,
    WHOLE_SHARD,
    Damaged,
    Decode,
    Extent,
    Frames,
    Tail,
)
from aioshard.formats.headers import Completing
from aioshard.formats.partitions import Partitions
from aioshard.formats.suffixes import one_of_each_ending
from aioshard.plan.pieces import PIECE_SIZE, Piece
from aioshard.plan.progress import Mark
from aioshard.protocols import SplitContext
from aioshard.reading.options import Settings
from aioshard.reading.produce.decompressing import Chunks
from aioshard.reading.produce.heads import Headers, Heads
from aioshard.shard import Shard, pinned

if TYPE_CHECKING:
    from aioshard.formats.columnar.fixed import FixedSchema
    from aioshard.formats.columnar.parsed import ArrowDecoder

# Bytes fetched beyond a piece's end for its last record. The number grows to fit the data.
_FIRST_OVERRUN = 32 * KIB
_LONGEST_OVERRUN = 4 * MIB


class PieceReading:
    """One piece being read. `divided` turns false if its shard proves not to be divisible."""

    __slots__ = ("divided", "extent", "head", "mark", "piece", "span")

    def __init__(self, piece: Piece, mark: Mark, extent: Extent, span: Span) -> None:
        self.piece = piece
        self.mark = mark
        self.extent = extent
        self.span = span
        self.head: asyncio.Task[bytes] | None = None
        self.divided = True


def whole_reading(piece: Piece) -> PieceReading:
    return PieceReading(piece, Mark(None, 0), WHOLE_SHARD, (piece.shard, 0, None))


async def _read(chunks: Chunks, for_arrow: Callable[[], bool]) -> bytes:
    """The next chunk. For a native parser, it is joined with those that have arrived behind it."""
    parts = [await chunks.read()]
    size = len(parts[0]) if for_arrow() else 0
    while 0 < size < ARROW_BLOCK_SIZE and (more := chunks.read_ready()):
        parts.append(more)
        size += len(more)
    return b"".join(parts)


class PieceReader:
    """Turns one reader's pieces into frames."""

    def __init__(
        self,
        format: Format[Any],
        settings: Settings,
        heads: Heads,
        headers: Headers | None,
        partitions: Partitions,
        skip: Callable[[CorruptError], None] | None,
        fixed: "FixedSchema | None" = None,
        arrow_decoder: "Callable[[], ArrowDecoder | None]" = lambda: None,
    ) -> None:
        """`arrow_decoder` gives one while blocks are to be parsed to Arrow ahead of their turn."""
        self._fixed = fixed
        self.arrow_decoder = arrow_decoder
        self._format = format
        self._settings = settings
        self.heads = heads
        self._headers = headers
        self._partitions = partitions
        self._skip = skip
        self.parses_at_once = format.has_offsets and not (headers or skip or settings.order.even)
        self._pinned: dict[str, Shard] = {}
        self._overrun = _FIRST_OVERRUN
        self.has_offsets = format.has_offsets

    def divisibility(self, shards: Sequence[Shard]) -> Callable[[Shard], bool]:
        """A function that tells from a shard's name whether to divide it into pieces."""
        # `even` has counts for whole shards only.
        if not self._format.divisible or self._settings.order.even:
            return lambda shard: False
        plain = self.heads.seems_plain
        any_large = any((shard.size or 0) > PIECE_SIZE for shard in shards)
        return (
            (lambda shard: True)
            if any_large and all(map(plain, one_of_each_ending(shards)))
            else plain
        )

    def prepare(self, piece: Piece, mark: Mark) -> PieceReading:
        """Work out which bytes to fetch. To start in mid-shard, it also fetches the head."""
        shard = self.pin(piece.shard)
        if shard.size is not None and (mark.offset or 0) > shard.size:
            # The store decompressed it in transit, so it is longer than listed.
            shard = replace(shard, size=None, seekable=False)
        if mark.offset is not None and self.heads.seems_plain(shard):
            extent = Extent(mark.offset, piece.stop)
        else:
            extent = Extent(piece.start, piece.stop, exact=not piece.start)
        until = None if piece.stop is None else piece.stop + self._overrun
        reading = PieceReading(piece, mark, extent, (shard, extent.first_byte, until))
        if extent.start and piece.shard.size is None:
            reading.extent, reading.span = WHOLE_SHARD, (shard, 0, None)
        elif extent.start:
            reading.head = self.heads.stored(shard)
        return reading

    def frames(
        self, reading: PieceReading, stream: Stream, stride: Callable[[], int]
    ) -> AsyncGenerator[Frames, None]:
        """The piece's frames. If the reader skips errors, a fatal one is its last frame."""
        plain = reading.head is None and not reading.mark.number and self._skip is None
        return (self._parse if plain else self._parse_from_mark)(reading, stream, stride)

    def frames_at_once(self, stream: Stream) -> list[Frames] | None:
        """The frames of a small, uncompressed shard that has arrived. `None`: call `frames`."""
        format, shard, chunks = self._format, stream.shard, stream.peek_whole()
        if (
            not chunks
            or not self.heads.is_enough(head := chunks[0])
            or self.heads.codec(shard, head)
        ):
            return None
        data = head if len(chunks) == 1 else b"".join(chunks)
        try:
            self.heads.check(shard, head)
            blocks = parse_bytes(format, SplitContext(shard, self._settings.max_record), data)
        except AioshardError:
            return None
        if (complete := self._completion(shard, ())) is not None:
            for block in blocks:
                block.decode = complete(block.decode)
        return blocks or None

    async def _parse_from_mark(
        self, reading: PieceReading, stream: Stream, stride: Callable[[], int]
    ) -> AsyncGenerator[Frames, None]:
        end = reading.extent.start
        try:
            if reading.head is not None and not await self._seek(reading, stream):
                return
            # If we could not seek, the records before the mark are read again and dropped.
            surplus = 0 if reading.extent.start else reading.mark.number or 0
            async with aclosing(self._parse(reading, stream, stride)) as blocks:
                async for block in blocks:
                    end = block.end
                    if surplus:
                        surplus -= len(block.frames())
                        if surplus >= 0:
                            continue
                        block, surplus = Tail(block, len(block.frames()) + surplus), 0
                    yield block
        except CorruptError as error:
            if self._skip is None:
                raise
            yield Frames([Damaged(error, is_last=True)], [end], end, damaged=True)

    async def _seek(self, reading: PieceReading, stream: Stream) -> bool:
        """Whether there is anything to read. Where seeking fails, the first piece reads it all."""
        while True:
            assert reading.head is not None
            try:
                head = await asyncio.shield(reading.head)
                break
            except UnavailableError as error:
                await stream.ahead.retry(error)
                reading.head = self.heads.stored(reading.span[0])
        if self._can_seek(self.heads.codec(stream.shard, head), head):
            return True
        reading.divided, reading.head = False, None
        if reading.piece.start:
            stream.finish()
            return False
        if reading.mark.number is None:
            raise StateError("the state is from other data", url=stream.shard.url)
        reading.extent = WHOLE_SHARD
        stream.restart(0, None)
        return True

    async def _parse(
        self, reading: PieceReading, stream: Stream, stride: Callable[[], int]
    ) -> AsyncGenerator[Frames, None]:
        shard, extent = reading.piece.shard, reading.extent
        context = SplitContext(shard, self._settings.max_record, self._skip, self._for_arrow)
        chunks: Chunks = stream
        if reading.head is not None:
            head = reading.head.result()
        else:
            head, chunks, codec = await self.heads.decompress(shard, stream, stride)
            reading.divided = self._can_seek(codec, head)
            if extent.stop is not None and not reading.divided:
                extent = WHOLE_SHARD
                stream.read_to_end()
        self.heads.check(shard, head)
        names: tuple[str, ...] = ()
        if self._headers is not None:
            names = await self._headers.check(context, head, stream.ahead.retry)
        complete, read = self._completion(shard, names), partial(_read, chunks, self._for_arrow)
        blocks, end = self._format.read_frames(context, head, extent, read), 0
        del head, chunks, read  # Or the traceback of an error would keep their bytes alive.
        async with aclosing(blocks):
            async for block in blocks:
                end = block.end
                if complete is not None:
                    block.decode = complete(block.decode)
                yield block
        if extent.stop is not None:
            self._overrun = min(_LONGEST_OVERRUN, max(self._overrun, end - extent.stop))
            stream.finish()

    def _completion(
        self, shard: Shard, names: tuple[str, ...]
    ) -> Callable[[Decode], Decode] | None:
        """What makes a decoder give the reader's columns and types, if the shard's own differ."""
        partitions = self._partitions
        if self._fixed is not None:
            # A given schema says itself whether `day=03` is a number.
            values = partitions.values if self._fixed.is_inferred else partitions.texts
            constants = tuple(values(shard).items()) if partitions.types else ()
            return partial(self._fixed.typing, constants=constants)
        if not names and not partitions.types:
            return None
        return partial(Completing, names=names, constants=tuple(partitions.values(shard).items()))

    def _for_arrow(self) -> bool:
        return self.arrow_decoder() is not None

    def _can_seek(self, codec: Codec | None, head: bytes) -> bool:
        return codec is None and self._format.can_seek(head)

    def pin(self, shard: Shard) -> Shard:
        """The shard, such that all of this reader's requests for it see the same version."""
        if shard.version is not None:
            return shard
        if shard.url not in self._pinned:
            self._pinned[shard.url] = pinned(shard)
        return self._pinned[shard.url]
