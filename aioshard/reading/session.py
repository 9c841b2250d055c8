"""The life of one `open`: listing, planning, the pump, and freeing it all."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from aioshard.batching import View
from aioshard.errors import SpecError
from aioshard.fetch import Fetcher
from aioshard.formats.auto import Unnamed, detect_format
from aioshard.formats.base import Format
from aioshard.plan.pieces import PIECE_SIZE, Pieces
from aioshard.plan.progress import Progress
from aioshard.plan.schedule import Schedule, Step
from aioshard.plan.state import Saved, State, StateFormat, fingerprint
from aioshard.protocols import AsyncSplitter
from aioshard.reading.blocks import Block
from aioshard.reading.channel import Channel
from aioshard.reading.columns import chooser
from aioshard.reading.decoding import Decoder, Skipper
from aioshard.reading.foreign import built_in
from aioshard.reading.heads import Headers, Heads, can_look_at
from aioshard.reading.options import ReadOptions, check_options
from aioshard.reading.pieces import PieceReader
from aioshard.reading.portions import Place, Portions
from aioshard.reading.progress_bar import show_progress
from aioshard.reading.pump import Pump
from aioshard.reading.runtime import Runtime
from aioshard.reading.supply import Portion, Stats, closed_error
from aioshard.reading.waiting import Signal, call_from_anywhere
from aioshard.resolve import check_spec, resolve
from aioshard.shard import Shard
from aioshard.specs.manifest import Spec
from aioshard.tasks import Tasks

T = TypeVar("T")

_MANY_SHARDS = 5000  # Planning more than these would hold the event loop for too long.


class Session:
    """The supply of one spec's records. It never refers to its reader, which can so be dropped."""

    def __init__(
        self, runtime: Runtime, spec: Spec, options: ReadOptions, *, owns_runtime: bool
    ) -> None:
        runtime.check_open()
        self._spec = check_spec(spec)
        self.settings = settings = check_options(options)
        if settings.format is not None:
            chooser(settings.format, settings.columns)
        self.rank, self.world_size = settings.order.rank, settings.order.world_size
        self.shards: list[Shard] = []
        self.tasks = Tasks()
        self.stopping = Signal()
        self._runtime = runtime
        self._owns_runtime = owns_runtime
        self._fetcher = Fetcher(runtime.stores)
        self._skip = Skipper(settings.on_error) if settings.skips else None
        self._channel = Channel()
        self._started = False
        self._opened, self._closed = Signal(), Signal()
        self._failure: Exception | None = None
        self._portions: Portions | None = None
        self._host: asyncio.Task[None] | None = None

    def check_undecoded(self) -> None:
        given = self.settings
        if given.order.shuffle or given.columns or given.where or given.transform:
            raise ValueError(
                "a payload is bytes as one shard stores them, so it cannot go with shuffle, "
                "columns, where or transform"
            )

    def resume_from(self, state: Saved) -> None:
        self.settings = replace(self.settings, state=state)

    def has_started(self) -> bool:
        return self._started or self.stopping.is_set

    def has_state(self) -> bool:
        return self.settings.state is not None

    def opening(self) -> Signal | None:
        if self._portions is not None:
            return None
        if self._failure is not None:
            raise self._failure
        if self.stopping.is_set:
            raise closed_error()
        if not self._started:
            loop = self._runtime.loop()
            self._started = True
            call_from_anywhere(loop, self._start)
        return self._opened

    def is_open(self) -> bool:
        return self._portions is not None

    def first_state(self) -> State:
        return self._states.dump(self._beginning)

    def poll(self, place: Place | None, on_loop: bool, view: View) -> Portion | Signal:
        assert self._portions is not None
        outcome = self._portions.poll(self._or_first(place), on_loop, view)
        if isinstance(outcome, Portion) and outcome.ends_all:
            # Only a pump that ran to its end may end the records without an error.
            fault = self._failure or (closed_error() if self.stopping.is_set else None)
            if fault is not None:
                return Portion([], place, fault=fault)
        return outcome

    def step_at(
        self, place: Place | None, leaving: Step | None
    ) -> tuple[Step, Place] | Signal | None:
        """The step at a place, or the one after `leaving`, whose other blocks are dropped."""
        place, self._pump.abandoned = self._or_first(place), leaving
        while isinstance(block := self._channel.get(place.sequence), Block):
            if block.step is not leaving and block.step.pieces:
                return block.step, Place(block.sequence, 0, place.fruitful_epoch)
            place = Place(block.sequence + 1, 0, place.fruitful_epoch)
        if block is None and (self._failure or self.stopping.is_set):
            raise self._failure or closed_error()
        return block

    def stats(self) -> Stats:
        counters = self._fetcher.counters
        return Stats(
            bytes=counters.bytes,
            requests=counters.requests,
            retries=counters.retries,
            skipped=self._skip.count if self._skip else 0,
        )

    def closing(self) -> Signal | None:
        self.stopping.set()
        return self._closed if self._started and not self._closed.is_set else None

    def _or_first(self, place: Place | None) -> Place:
        return place or Place(0, 0, self._beginning.fresh - 1)

    def _start(self) -> None:
        self._host = asyncio.create_task(self._live())
        self._host.add_done_callback(lambda _: self._end())
        if not self._owns_runtime:
            self._runtime.adopt(self._host, self.stopping)

    async def _live(self) -> None:
        self.tasks.spawn(self._produce())
        try:
            await self.stopping.wait()
        finally:
            self.stopping.set()
            self._channel.discard()
            await self.tasks.aclose()
            if self._owns_runtime:
                await self._runtime.aclose()

    def _end(self) -> None:
        self.stopping.set()
        self._channel.discard()
        self._opened.set()
        self._closed.set()

    async def _produce(self) -> None:
        try:
            self.shards = await resolve(self._spec, self._fetcher)
            await self._open(self.settings.format or await self._detect_format())
            self._opened.set()
            await self._pump.run()
        except Exception as error:
            self._failure = error
        except asyncio.CancelledError:
            self.stopping.set()
            raise
        finally:
            self._opened.set()
            self._channel.end()

    async def _detect_format(self) -> Format[Any]:
        found = await self._aside(detect_format, self.shards)
        first = next(filter(can_look_at, self.shards), None)
        if isinstance(found, Unnamed) and first is not None:
            # A look costs a round trip, and is needed only for planning and for columns.
            large = any((shard.size or 0) > PIECE_SIZE for shard in self.shards)
            if large or self.settings.columns:
                head = await self._heads(found).unpacked(first)
                return found.format_of(head) if found._recognises(head) else found
        return found

    def _heads(self, known: Format[Any] | None) -> Heads:
        return Heads(known, self.settings, self._fetcher, self.tasks, self._runtime.threads)

    async def _aside(self, function: Callable[..., T], *arguments: Any) -> T:
        """Work that grows with the number of shards."""
        if len(self.shards) > _MANY_SHARDS:
            return await self._runtime.threads.run(function, *arguments)
        return function(*arguments)

    async def _open(self, splitter: AsyncSplitter[Any]) -> None:
        settings, threads = self.settings, self._runtime.threads
        decoder = Decoder(settings, chooser(splitter, settings.columns), self._skip)
        known = built_in(splitter)
        heads, headers = self._heads(known), None
        if known is not None and type(known)._header is not Format._header:
            headers = Headers(known, settings, self.shards, heads, self.tasks)
        pieces = PieceReader(splitter, settings, heads, headers, self._skip)
        schedule = await self._aside(self._plan, splitter, pieces)
        self._pump = pump = Pump(
            schedule, self._beginning, pieces, self._fetcher, self.tasks, self._channel
        )
        if settings.progress:
            self.tasks.spawn(show_progress(self._total_size(), lambda: pump.ahead.consumed))
        self._portions = Portions(
            self._channel, decoder, self._states.dump, settings.order, threads
        )

    def _plan(self, splitter: AsyncSplitter[Any], pieces: PieceReader) -> Schedule:
        order, shards = self.settings.order, self.shards
        if order.even and (uncounted := next((s for s in shards if s.records is None), None)):
            raise SpecError(
                "even needs each shard's record count; write them with `aioshard count --save "
                "FILE` and open aioshard.Manifest(FILE), or use epochs=None and stop every rank "
                "after the same number of batches",
                url=uncounted.url,
            )
        schedule = Schedule(Pieces(shards, pieces.divisibility()), order)
        known = built_in(splitter)
        self._states = StateFormat(
            schedule,
            fingerprint(shards, with_counts=order.even is not None),
            {"format": known._order_key if known else type(splitter).__name__},
        )
        saved = self.settings.state
        self._beginning: Progress = (
            schedule.beginning() if saved is None else self._states.load(saved)
        )
        return schedule

    def _total_size(self) -> int | None:
        order, sizes = self.settings.order, [shard.size for shard in self.shards]
        if order.epochs is None or order.world_size > 1 or self.settings.state or None in sizes:
            return None
        return order.epochs * sum(filter(None, sizes))
