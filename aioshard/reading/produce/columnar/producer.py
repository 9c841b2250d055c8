"""The producing side of a reader of columnar shards."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing

import pyarrow as pa

from aioshard.errors import CorruptError
from aioshard.fetch import Fetcher
from aioshard.plan.progress import Progress
from aioshard.plan.row_groups import Slice, Stretch
from aioshard.plan.schedule import Schedule
from aioshard.reading.blocks import Block
from aioshard.reading.channel import Channel
from aioshard.reading.options import Settings
from aioshard.reading.produce.columnar.blocks import Rows, ShuffledRows, StoredRows
from aioshard.reading.produce.columnar.footers import Footers
from aioshard.reading.produce.columnar.loading import Loader, Tables
from aioshard.reading.produce.columnar.planning import Plan, Planner
from aioshard.runtime.tasks import Tasks
from aioshard.runtime.threads import Threads
from aioshard.runtime.timeslice import Timeslice


class ColumnarPump:
    def __init__(
        self,
        schedule: Schedule,
        progress: Progress,
        settings: Settings,
        footers: Footers,
        fetcher: Fetcher,
        tasks: Tasks,
        threads: Threads,
        channel: Channel,
        skip: Callable[[CorruptError], None] | None,
    ) -> None:
        self._schedule = schedule
        self._footers = footers
        self._threads = threads
        self._channel = channel
        self._skip = skip
        self._timeslice = Timeslice()
        self._loader = Loader(fetcher, tasks, threads, channel)
        self._planner = Planner(schedule.walk(progress), settings, footers, self._loader, channel)
        self.ahead = self._loader.ahead

    async def run(self) -> None:
        with self.ahead:
            # Opening for the schema or the counts alone fetches no rows.
            await self._channel.asked.wait()
            async with aclosing(Tasks()) as stages:
                pumping = stages.spawn(self._pump())
                running = {pumping, *(stages.spawn(s.run()) for s in (self._planner, self._loader))}
                while not pumping.done():
                    done, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                    for stage in done:
                        stage.result()

    async def _pump(self) -> None:
        """A step's fault goes down the channel in its turn, and the next step follows."""
        while (plan := await self._planner.next_plan()) is not None:
            try:
                if not await self._read(plan):
                    await self._put(Block(plan.step))
            except Exception as error:
                await self._put(Block(plan.step, fault=error))
            for bundle in plan.bundles:
                bundle.is_dropped = True

    async def _read(self, plan: Plan) -> bool:
        """Whether its last block ended the step."""
        for lane, error in plan.faults:
            # A shard's first piece speaks for it, so that it is skipped once.
            self._pass_over(error, report=not plan.step.pieces[lane].start)
        held: dict[int, Tables] = {}
        ends_step = False
        for stretch in plan.stretches:
            if self._channel.abandoned is plan.step:
                break
            tables = [await self._table(plan, held, each) for each in stretch.slices]
            if (block := await self._block(plan, stretch, tables)) is not None and block.count():
                del tables
                block.ends_step = ends_step = stretch is plan.stretches[-1]
                await self._put(block)
        return ends_step

    async def _table(self, plan: Plan, held: dict[int, Tables], rows: Slice) -> pa.Table | None:
        lane, group, _, low, high = rows
        if group not in held.get(lane, ()):
            held.pop(lane, None)
            held[lane] = await self._loader.take(plan.next_bundle())
        if isinstance(table := held[lane][group], CorruptError):
            self._pass_over(table, report=not low)
            return None
        if high == table.num_rows:
            del held[lane][group]
        return table.slice(low, high - low)

    async def _block(
        self, plan: Plan, stretch: Stretch, tables: list[pa.Table | None]
    ) -> Rows | None:
        order, columns = self._schedule.order, self._footers.columns
        if columns is None or all(table is None for table in tables):
            return None
        if order.shuffle:
            return await self._threads.run(ShuffledRows, order, plan.step, stretch, tables, columns)
        offset = plan.opened[0].footer.layout.groups[stretch.slices[0].group].offset
        arguments = self._schedule, plan.step, stretch, offset, tables[0], columns
        if len(stretch.owed) == stretch.slices[0].rows:
            return StoredRows(*arguments)
        return await self._threads.run(StoredRows, *arguments)

    def _pass_over(self, error: Exception, *, report: bool) -> None:
        if self._skip is None or not isinstance(error, CorruptError):
            raise error
        if report:
            self._skip(error)

    async def _put(self, block: Block) -> None:
        self._channel.put(block)
        if (room := self._channel.room(self.ahead.stride)) is not None:
            await room.wait()
        await self._timeslice.yield_if_due()
