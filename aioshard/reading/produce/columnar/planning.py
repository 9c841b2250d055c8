"""Working out what each step needs, well before its turn."""

import asyncio
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from aioshard.errors import UnavailableError
from aioshard.plan.row_groups import Lane, Stretch, stretches
from aioshard.plan.schedule import Step
from aioshard.reading.channel import Channel
from aioshard.reading.options import Settings
from aioshard.reading.produce.columnar.footers import Footer, Footers, Opened
from aioshard.reading.produce.columnar.loading import Bundle, Loader
from aioshard.runtime.timeslice import Timeslice
from aioshard.shard import Shard

# Pieces whose footers are fetched ahead. It grows by one for each that is read, and so doubles in a
# round trip. Any faster, and the new connections of one burst would hold the event loop.
_FIRST_REACH = 16


@dataclass(slots=True)
class Plan:
    step: Step
    opened: dict[int, Opened] = field(default_factory=dict)
    faults: list[tuple[int, Exception]] = field(default_factory=list)
    """By lane: why its shard could not be opened."""
    stretches: list[Stretch] = field(default_factory=list)
    bundles: deque[Bundle] = field(default_factory=deque)

    def next_bundle(self) -> Bundle:
        """Passes over those whose group an earlier bundle has taken."""
        while (bundle := self.bundles.popleft()).is_dropped:
            pass
        return bundle


class Planner:
    def __init__(
        self,
        steps: Iterator[Step],
        settings: Settings,
        footers: Footers,
        loader: Loader,
        channel: Channel,
    ) -> None:
        self._steps = steps
        self._next_step = next(steps, None)
        self._channel = channel
        self._is_awaited = False
        self._settings = settings
        self._footers = footers
        self._loader = loader
        self._unplanned: asyncio.Queue[tuple[Step, dict[int, asyncio.Task[Footer]]] | None]
        self._unplanned = asyncio.Queue()
        self._plans: asyncio.Queue[Plan | None] = asyncio.Queue()
        self._sizes: deque[int] = deque()
        self._reach = _FIRST_REACH
        self._timeslice = Timeslice()

    async def next_plan(self) -> Plan | None:
        """Finish with the current step, and move to the next."""
        finished = self._sizes.popleft() if self._sizes else 0
        self._reach = min(self._reach + finished, self._footers.room)
        pieces = sum(self._sizes)
        while pieces < self._reach or len(self._sizes) < 2:
            if (step := self._next_step) is None:
                self._unplanned.put_nowait(None)
                break
            if not self._channel.may_read(step.group.epoch):
                if self._sizes:
                    break
                await self._channel.wait_to_read(step.group.epoch)
            self._next_step = next(self._steps, None)
            lanes = [index for index in range(len(step.pieces)) if step.mark(index)]
            footers = {lane: self._footers.fetch(step.pieces[lane].shard) for lane in lanes}
            self._unplanned.put_nowait((step, footers))
            self._sizes.append(len(lanes) or 1)
            pieces += self._sizes[-1]
        self._is_awaited = self._plans.empty()
        return await self._plans.get()

    async def run(self) -> None:
        while (item := await self._unplanned.get()) is not None:
            plan = await self._plan(*item)
            self._loader.add(plan.bundles)
            self._is_awaited = False
            self._plans.put_nowait(plan)
        self._plans.put_nowait(None)

    async def _plan(self, step: Step, footers: dict[int, asyncio.Task[Footer]]) -> Plan:
        plan, order = Plan(step), self._settings.order
        for lane, fetching in footers.items():
            try:
                footer = await self._footer(step.pieces[lane].shard, fetching)
                if opened := self._footers.check(step.pieces[lane].shard, footer):
                    plan.opened[lane] = opened
            except Exception as error:
                plan.faults.append((lane, error))
            await self._timeslice.yield_if_due()
        lanes = [
            Lane(lane, plan.opened[lane].footer.groups, piece, step.mark(lane))
            if lane in plan.opened
            else Lane.finished(piece)
            for lane, piece in enumerate(step.pieces)
        ]
        window = order.shuffle_buffer if order.shuffle else 1
        whole_groups = not order.shuffle or order.shuffle_parts is not None
        latest: dict[int, Bundle] = {}
        for stretch in stretches(step.cursor, lanes, window, whole_groups=whole_groups):
            plan.stretches.append(stretch)
            for lane, group, *_ in stretch.slices:
                self._bundle(plan, latest, lane, group)
            await self._timeslice.yield_if_due()
        return plan

    async def _footer(self, shard: Shard, fetching: asyncio.Task[Footer]) -> Footer:
        while True:
            try:
                return await asyncio.shield(fetching)
            except UnavailableError as error:
                await self._channel.wait_to_retry(error, lambda: self._is_awaited)
                fetching = self._footers.fetch(shard)

    def _bundle(self, plan: Plan, latest: dict[int, Bundle], lane: int, group: int) -> None:
        before = latest.get(lane)
        if before is None or before.groups[-1] != group:
            latest[lane] = bundle = Bundle(plan.opened[lane], group, len(plan.opened))
            plan.bundles.append(bundle)
            if before is not None:
                before.following = bundle
