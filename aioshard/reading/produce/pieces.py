"""Reading one piece from a mark: which bytes to fetch, and the frames that they give."""

import asyncio
import traceback
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from aioshard.arguments import KIB, MIB
from aioshard.errors import AioshardError, CorruptError, StateError, UnavailableError
from aioshard.fetch.stream import Span, Stream
from aioshard.formats.auto import Unnamed
from aioshard.formats.base import Damaged, Extent, Frames, Tail, unchanged
from aioshard.formats.compression import Codec
from aioshard.formats.encodings import TextFormat
from aioshard.formats.strangers import refuse_by_signature
from aioshard.formats.suffixes import one_of_each_ending
from aioshard.plan.pieces import PIECE_SIZE, Piece
from aioshard.plan.progress import Mark
from aioshard.protocols import AsyncSplitter, SplitContext
from aioshard.reading.options import Settings
from aioshard.reading.produce.decompressing import Chunks
from aioshard.reading.produce.foreign import Foreign, built_in
from aioshard.reading.produce.heads import Headers, Heads
from aioshard.shard import Shard, pinned

# Bytes fetched beyond a piece for its last line. They grow to fit the data's lines.
_FIRST_OVERRUN = 32 * KIB
_LONGEST_OVERRUN = 4 * MIB

_WHOLE = Extent()


class PieceReading:
    """One piece on its way. `divided` says whether its shard proved to be cut as planned."""

    __slots__ = ("divided", "extent", "head", "mark", "piece", "span")

    def __init__(self, piece: Piece, mark: Mark, extent: Extent, span: Span) -> None:
        self.piece = piece
        self.mark = mark
        self.extent = extent
        self.span = span
        self.head: asyncio.Task[bytes] | None = None
        self.divided = True


def whole_reading(piece: Piece) -> PieceReading:
    return PieceReading(piece, Mark(None, 0), _WHOLE, (piece.shard, 0, None))


class PieceReader:
    def __init__(
        self,
        splitter: AsyncSplitter[Any],
        settings: Settings,
        heads: Heads,
        headers: Headers | None,
        skip: Callable[[CorruptError], None] | None,
    ) -> None:
        self._format = built_in(splitter)
        self._foreign = Foreign(splitter, weighs=settings.order.shuffle)
        self._is_text = isinstance(self._format, TextFormat | Unnamed)
        self._settings = settings
        self.heads = heads
        self._headers = headers
        self._skip = skip
        self.cuts_at_once = bool(self._format) and not (headers or skip or settings.order.even)
        self._pinned: dict[str, Shard] = {}
        self._overrun = _FIRST_OVERRUN
        self.has_offsets = self._format is not None

    def divisibility(self, shards: Sequence[Shard]) -> Callable[[Shard], bool]:
        """Tells from a shard's name whether to cut it into byte ranges."""
        # `even` has counts for whole shards only.
        if self._format is None or not self._format._in_ranges or self._settings.order.even:
            return lambda shard: False
        plain = self.heads.seems_plain
        is_asked = any((shard.size or 0) > PIECE_SIZE for shard in shards)
        return (
            (lambda shard: True)
            if is_asked and all(map(plain, one_of_each_ending(shards)))
            else plain
        )

    def prepare(self, piece: Piece, mark: Mark) -> PieceReading:
        """Say which bytes to fetch. Entering a shard midway also takes a look at its head."""
        shard = self.pin(piece.shard)
        if shard.size is not None and (mark.offset or 0) > shard.size:
            # The store decompressed it in transit, so it is longer than listed.
            shard = replace(shard, size=None, seekable=False)
        if mark.offset is not None and self.heads.seems_plain(shard):
            extent = Extent(mark.offset, piece.stop)
        else:
            extent = Extent(piece.start, piece.stop, exact=not piece.start)
        until = None if piece.stop is None else piece.stop + self._overrun
        reading = PieceReading(
            piece, mark, extent, (shard, extent.start - (not extent.exact), until)
        )
        if extent.start and piece.shard.size is None:
            reading.extent, reading.span = Extent(), (shard, 0, None)
        elif extent.start:
            reading.head = self.heads.stored(shard)
        return reading

    def frames(
        self, reading: PieceReading, stream: Stream, stride: Callable[[], int]
    ) -> AsyncGenerator[Frames, None]:
        """If the reader skips, a fault that ends the piece is its last frame."""
        plain = reading.head is None and not reading.mark.number and self._skip is None
        return (self._cut if plain else self._cut_from_mark)(reading, stream, stride)

    def frames_at_once(self, stream: Stream) -> list[Frames] | None:
        """Those of a small plain shard that has arrived. `frames` deals with anything else."""
        known, shard, chunks = self._format, stream.shard, stream.peek_whole()
        if known is None or not chunks:
            return None
        if not known._has_head(head := chunks[0]) or self.heads.codec(shard, head):
            return None
        data = head if len(chunks) == 1 else b"".join(chunks)
        try:
            if self._is_text and not known._recognises(head):
                refuse_by_signature(head, shard.url)
            cutter = known._cutter(SplitContext(shard, self._settings.max_record), data, _WHOLE)
            blocks = [*cutter.feed(data), *(() if cutter.done else cutter.finish())]
        except AioshardError:
            return None
        return blocks or None

    async def _cut_from_mark(
        self, reading: PieceReading, stream: Stream, stride: Callable[[], int]
    ) -> AsyncGenerator[Frames, None]:
        end = reading.extent.start
        try:
            if reading.head is not None and not await self._enter(reading, stream):
                return
            # Without a way in, the records before the mark are read again and dropped.
            surplus = 0 if reading.extent.start else reading.mark.number or 0
            async with aclosing(self._cut(reading, stream, stride)) as blocks:
                async for block in blocks:
                    end = block.end
                    if surplus:
                        surplus -= len(block.cut())
                        if surplus >= 0:
                            continue
                        block, surplus = Tail(block, len(block.cut()) + surplus), 0
                    yield block
        except CorruptError as error:
            if self._skip is None:
                raise
            yield Frames([Damaged(error, is_last=True)], [end], end, unchanged, damaged=True)

    async def _enter(self, reading: PieceReading, stream: Stream) -> bool:
        """Check that the shard can be entered midway, or go back to its start if it is ours."""
        while True:
            assert reading.head is not None
            try:
                head = await asyncio.shield(reading.head)
                break
            except UnavailableError as error:
                await stream.ahead.retry(error)
                reading.head = self.heads.stored(reading.span[0])
        if self._can_enter(self.heads.codec(stream.shard, head), head):
            return True
        reading.divided, reading.head = False, None
        if reading.piece.start:
            stream.finish()
            return False
        if reading.mark.number is None:
            raise StateError("the state is from other data", url=stream.shard.url)
        reading.extent = Extent()
        stream.restart(0, None)
        return True

    async def _cut(
        self, reading: PieceReading, stream: Stream, stride: Callable[[], int]
    ) -> AsyncGenerator[Frames, None]:
        shard, extent = reading.piece.shard, reading.extent
        context = SplitContext(shard, self._settings.max_record, self._skip)
        chunks: Chunks = stream
        if reading.head is not None:
            head, chunk = reading.head.result(), await stream.read()
        else:
            head, chunks, codec = await self.heads.unpack(shard, stream, stride)
            chunk = head
            reading.divided = self._can_enter(codec, head)
            if extent.stop is not None and not reading.divided:
                extent = Extent()
                stream.read_to_end()
        if self._format is None:
            async with aclosing(self._foreign.frames(head, chunks, context)) as blocks:
                async for block in blocks:
                    yield block
            return
        if self._is_text and not self._format._recognises(head):
            refuse_by_signature(head, shard.url)
        if self._headers is not None:
            await self._headers.check(context, head)
        cutter, end = self._format._cutter(context, head, extent), 0
        try:
            while True:
                for block in cutter.feed(chunk) if chunk else cutter.finish():
                    end = block.end
                    yield block
                if cutter.done or not chunk:
                    break
                chunk = await chunks.read()
        except BaseException as error:
            # The traceback would keep an unfinished record until the next full collection.
            traceback.clear_frames(error.__traceback__)
            del cutter, chunks, chunk, head
            raise
        if extent.stop is not None:
            self._overrun = min(_LONGEST_OVERRUN, max(self._overrun, end - extent.stop))
            stream.finish()

    def _can_enter(self, codec: Codec | None, head: bytes) -> bool:
        return codec is None and self._format is not None and self._format._can_enter(head)

    def pin(self, shard: Shard) -> Shard:
        """All of this reader's requests for a shard must meet the same version."""
        if shard.version is not None:
            return shard
        if shard.url not in self._pinned:
            self._pinned[shard.url] = pinned(shard)
        return self._pinned[shard.url]
