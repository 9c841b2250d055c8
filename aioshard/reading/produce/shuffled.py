"""The producer that shuffles a row format."""

from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing

from aioshard.arguments import KIB
from aioshard.fetch.stream import Stream
from aioshard.plan.schedule import SmallShards, Step
from aioshard.reading.blocks import Block
from aioshard.reading.produce.shuffle_inputs import Segment, ShuffleInput
from aioshard.reading.produce.streaming import Readings, StreamingProducer, Unit
from aioshard.reading.produce.windows import Window
from aioshard.runtime.tasks import gather

_SMALLEST_STRIDE = 64 * KIB  # Bytes that each piece of a group decompresses at a time.


class ShuffledProducer(StreamingProducer):
    """Reads the pieces of a group side by side, and puts permuted windows in the channel."""

    _latest: list[Segment] | None = None
    """The frames of the last window that was put, which are freed here after the next."""

    async def run(self) -> None:
        try:
            await super().run()
        finally:
            self._latest = None

    async def _read(self, unit: Unit, streams: list[Stream]) -> None:
        assert not isinstance(unit, SmallShards)
        step, readings = unit
        try:
            if streams:
                await self._read_group(step, readings, streams)
        except Exception as error:
            self._channel.put(Block(step, fault=error))
        else:
            self._channel.put(Block(step))

    async def _read_group(self, step: Step, readings: Readings, streams: list[Stream]) -> None:
        def stride() -> int:
            return max(_SMALLEST_STRIDE, self.ahead.stride // len(streams))

        pieces, unused, cursor = self._pieces, iter(streams), step.cursor
        inputs = [
            ShuffleInput(each, pieces.frames(each, next(unused), stride), pieces.has_offsets)
            if each
            else None
            for each in readings
        ]
        async with AsyncExitStack() as stack:
            for each in filter(None, inputs):
                stack.push_async_callback(each.blocks.aclose)
            async for window in await stack.enter_async_context(
                aclosing(self._windows(step, inputs))
            ):
                cursor = window.following
                self._channel.put(window)
                earlier, self._latest = self._latest, list(window.segments)
                del window
                await self._wait_for_room()
                # The consumer is past the earlier window. Freeing it at once would hold the loop.
                while earlier:
                    earlier.pop()
                    await self._timeslice.yield_if_due()
        if cursor.owes_from(cursor.next):
            self._check_count(step, cursor.base)

    async def _windows(
        self, step: Step, inputs: list[ShuffleInput | None]
    ) -> AsyncGenerator[Window, None]:
        """The windows that hold a frame for this rank. An input is `None` once it is finished."""
        cursor, order, timeslice = step.cursor, self._schedule.order, self._timeslice
        while (live := [each for each in inputs if each]) and cursor.owes_from(cursor.next):
            quota = max(1, order.shuffle_buffer // len(live))
            taken = await gather(*(each.take(quota, timeslice) for each in live))
            marks = tuple(each.mark() if each else None for each in inputs)
            inputs = [each if mark else None for each, mark in zip(inputs, marks, strict=True)]
            segments = [segment for part in taken for segment in part]
            window = Window(step, cursor, segments, marks, self._pieces.has_offsets)
            del taken, segments
            cursor = window.following
            if window.owed:
                await window.permute(order.seed, timeslice)
                yield window
            del window  # Or it would stay in memory while the next one fills.
