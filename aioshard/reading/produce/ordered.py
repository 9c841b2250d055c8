"""The producing side of a reader: it walks the plan and fills the channel."""

from collections.abc import Iterator
from contextlib import AsyncExitStack, aclosing
from itertools import islice

from aioshard.arguments import KIB, MIB
from aioshard.errors import CorruptError
from aioshard.fetch import Fetcher
from aioshard.fetch.readahead import ReadAhead
from aioshard.fetch.stream import Span, Stream
from aioshard.formats.base import BLOCK_SIZE, Frames
from aioshard.plan.progress import Progress
from aioshard.plan.schedule import Schedule, Series, Step
from aioshard.reading.blocks import Block, Run, StoredBlock
from aioshard.reading.channel import Channel
from aioshard.reading.produce.pieces import PieceReader, PieceReading, whole_reading
from aioshard.reading.produce.shuffle_inputs import Lane, Segment
from aioshard.reading.produce.shuffled import windows
from aioshard.reading.produce.small_shards import Strand
from aioshard.runtime.tasks import Tasks
from aioshard.runtime.timeslice import Timeslice

_SMALLEST_LANE_STRIDE = 64 * KIB
_EARLY_SHARDS = 3  # Compressed shards that are decompressed before their turn.
_EARLY_OUTPUT = 12 * MIB  # For each. Up to 16 MiB, isal gives it in one call without the GIL.
_COMPRESSED_WINDOW = 24 * MIB  # At 30 ms, this brings more than two cores decompress.
_SERIES_SIZE = 768 * KIB  # Bytes of small shards that are cut in one go.

Readings = list[PieceReading | None]
_Unit = Series | tuple[Step, Readings]


class Pump:
    def __init__(
        self,
        schedule: Schedule,
        progress: Progress,
        pieces: PieceReader,
        fetcher: Fetcher,
        tasks: Tasks,
        channel: Channel,
    ) -> None:
        self._schedule = schedule
        self._pieces = pieces
        self._channel = channel
        self._budget = fetcher.budget
        self._timeslice = Timeslice()
        self._held: Block | None = None
        self._latest: list[Segment] = []
        self._later_epoch: int | None = None
        self.ahead = ReadAhead(fetcher, tasks, self._groups(progress), channel.wait_to_retry)

    async def run(self) -> None:
        with self.ahead:
            try:
                while (group := await self._next_group()) is not None:
                    unit, streams = group
                    if isinstance(unit, Series):
                        await self._read_series(unit, streams)
                    else:
                        await self._read_step(*unit, streams)
                    await self._pause()
            finally:
                self._latest = []

    async def _next_group(self) -> tuple[_Unit, list[Stream]] | None:
        while (group := self.ahead.next_group()) is None and self._later_epoch is not None:
            await self._channel.wait_to_read(self._later_epoch)
        return group

    def _groups(self, progress: Progress) -> Iterator[tuple[_Unit, list[Span]] | None]:
        schedule, pieces = self._schedule, self._pieces
        while (dealt := schedule.dealt(progress)) is not None:
            while not self._channel.may_read(epoch := dealt.todo[0].epoch):
                self._later_epoch = epoch
                yield None
            self._later_epoch = None
            room = min(_SERIES_SIZE, self._budget.share // 8)
            if pieces.cuts_at_once and (series := schedule.first_series(dealt, BLOCK_SIZE, room)):
                progress = series.rest(len(series.shards))
                yield series, [(pieces.pin(shard), 0, None) for shard in series.shards]
                continue
            step = schedule.first_step(dealt)
            readings = [
                pieces.prepare(piece, mark) if (mark := step.mark(index)) else None
                for index, piece in enumerate(step.pieces)
            ]
            progress = step.rest
            yield (step, readings), [reading.span for reading in readings if reading]

    async def _read_step(self, step: Step, readings: Readings, streams: list[Stream]) -> None:
        """A step's fault goes down the channel in its turn, and the next step follows."""
        read = self._read_shuffled if self._schedule.order.shuffle else self._read_in_order
        try:
            if streams:
                await read(step, readings, streams)
        except Exception as error:
            self._release()
            self._held = Block(step, fault=error)
        # The block that was held back ends the step, which saves one for each small shard.
        self._held = self._held or Block(step)
        self._held.ends_step = True
        self._release()

    async def _read_series(self, series: Series, streams: list[Stream]) -> None:
        """Shards that have arrived, and are plain, go together. No shard waits for a later one."""
        ready: list[list[Frames]] = []
        for index, stream in enumerate(streams):
            if (sources := self._pieces.frames_at_once(stream)) is not None:
                stream.skip_whole()
                ready.append(sources)
                continue
            if ready:
                self._channel.put(Strand(self._schedule, series, index - len(ready), ready))
                ready = []
            step = series.step(index)
            await self._read_step(step, [whole_reading(step.pieces[0])], [stream])
            await self._pause()
        if ready:
            self._channel.put(Strand(self._schedule, series, len(streams) - len(ready), ready))

    def _release(self) -> None:
        if self._held is not None:
            self._channel.put(self._held)
            self._held = None

    async def _pause(self) -> None:
        if self._pieces.heads.met_compression and not self._schedule.order.shuffle:
            self.ahead.modest_window = _COMPRESSED_WINDOW
            limit = min(_EARLY_OUTPUT, self._budget.share // 16)
            for stream in islice(self.ahead.untouched(), _EARLY_SHARDS):
                self._pieces.heads.start_early(stream, limit)
        if (room := self._channel.room(self.ahead.stride)) is not None:
            await room.wait()
        await self._timeslice.yield_if_due()

    async def _read_in_order(self, step: Step, readings: Readings, streams: list[Stream]) -> None:
        assert readings[0] is not None
        cursor = step.cursor
        run = Run(self._schedule, step, readings[0], self._pieces.has_offsets)
        # Cutting is left to the consumer, unless we must count to know what is owed.
        counts = not cursor.takes_all or self._schedule.order.even is not None
        sources = self._pieces.frames(readings[0], streams[0], lambda: self.ahead.stride)
        async with aclosing(sources):
            async for source in sources:
                block = StoredBlock(run, source)
                if not counts or block.count():
                    self._release()
                    self._held = block
                if source.end != streams[0].shard.size or streams[0].position != source.end:
                    self._release()
                    await self._pause()
                if self._channel.abandoned is step or not cursor.owes_from(run.next_slot):
                    return
        self._check_count(step, run.next_slot)

    async def _read_shuffled(self, step: Step, readings: Readings, streams: list[Stream]) -> None:
        def stride() -> int:
            return max(_SMALLEST_LANE_STRIDE, self.ahead.stride // len(streams))

        unused, has_offsets = iter(streams), self._pieces.has_offsets
        lanes = [
            Lane(each, self._pieces.frames(each, next(unused), stride), has_offsets)
            if each
            else None
            for each in readings
        ]
        async with AsyncExitStack() as stack:
            for lane in filter(None, lanes):
                stack.push_async_callback(lane.blocks.aclose)
            filled = windows(step, lanes, self._schedule.order, has_offsets)
            stack.push_async_callback(filled.aclose)
            cursor = step.cursor
            async for window in filled:
                cursor = window.following
                self._channel.put(window)
                spent, self._latest = self._latest, list(window.segments)
                del window
                await self._pause()
                # The consumer has left the window before. Freed at once, it would hold the loop.
                while spent:
                    spent.pop()
                    await self._timeslice.yield_if_due()
        if cursor.owes_from(cursor.next):
            self._check_count(step, cursor.base)

    def _check_count(self, step: Step, found: int) -> None:
        if self._schedule.order.even is None:
            return
        if found != sum(piece.shard.records or 0 for piece in step.pieces):
            others = " or those read with it" if len(step.pieces) > 1 else ""
            raise CorruptError(
                f"the record count given for this shard{others} is wrong; "
                "count again with `aioshard count --save`",
                url=step.pieces[0].shard.url,
            )
