"""The supply of one `open`: listing, planning and the pump."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from aioshard.errors import SpecError
from aioshard.formats.auto import Unnamed, detect_format
from aioshard.formats.base import Format
from aioshard.index.loading import with_counts
from aioshard.index.sidecars import Finder
from aioshard.plan.pieces import PIECE_SIZE, Pieces
from aioshard.plan.schedule import Schedule, Step
from aioshard.plan.state import StateFormat, fingerprint
from aioshard.protocols import AsyncSplitter
from aioshard.reading.blocks import Block
from aioshard.reading.columns import chooser
from aioshard.reading.decoding import Decoder, Skipper
from aioshard.reading.foreign import built_in
from aioshard.reading.heads import Headers, Heads, can_look_at
from aioshard.reading.hosting import Hosted
from aioshard.reading.options import ReadOptions, check_options
from aioshard.reading.pieces import PieceReader
from aioshard.reading.portions import Place
from aioshard.reading.progress_bar import show_progress
from aioshard.reading.pump import Pump
from aioshard.reading.runtime import Runtime
from aioshard.reading.supply import Stats
from aioshard.reading.waiting import Signal
from aioshard.resolve import check_spec, resolve
from aioshard.specs.manifest import Spec
from aioshard.specs.origins import is_local

T = TypeVar("T")

_MANY_SHARDS = 5000  # Planning more than these would hold the event loop for too long.


class Session(Hosted):
    def __init__(
        self, runtime: Runtime, spec: Spec, options: ReadOptions, *, owns_runtime: bool
    ) -> None:
        self._spec = check_spec(spec)
        super().__init__(runtime, settings := check_options(options), owns_runtime=owns_runtime)
        if settings.format is not None:
            chooser(settings.format, settings.columns)
        if settings.order.even:
            self._fetcher = Finder(runtime.stores)
        self._skip = Skipper(settings.on_error) if settings.skips else None

    def check_undecoded(self) -> None:
        given = self.settings
        if given.order.shuffle or given.columns or given.where or given.transform:
            raise ValueError(
                "a payload is bytes as one shard stores them, so it cannot go with shuffle, "
                "columns, where or transform"
            )

    def step_at(
        self, place: Place | None, leaving: Step | None
    ) -> tuple[Step, Place] | Signal | None:
        """The step at a place, or the one after `leaving`, whose other blocks are dropped."""
        place, self._pump.abandoned = self._or_first(place), leaving
        while isinstance(block := self._channel.get(place.sequence), Block):
            if block.step is not leaving and block.step.pieces:
                return block.step, Place(block.sequence, 0, place.fruitful_epoch)
            place = Place(block.sequence + 1, 0, place.fruitful_epoch)
        if block is None and (fault := self._cut_off()):
            raise fault
        return block

    def stats(self) -> Stats:
        return replace(super().stats(), skipped=self._skip.count if self._skip else 0)

    async def _produce(self) -> None:
        self.shards = await resolve(self._spec, self._fetcher)
        splitter = self.settings.format or await self._detect_format()
        if isinstance(self._fetcher, Finder) and (known := built_in(splitter)) is not None:
            self.shards = await with_counts(self._fetcher, self.shards, known)
            self._fetcher.forget()
        await self._open(splitter)
        await self._pump.run()

    async def _detect_format(self) -> Format[Any]:
        found = await self._aside(detect_format, self.shards)
        first = next(filter(can_look_at, self.shards), None)
        if isinstance(found, Unnamed) and first is not None:
            # A look costs a round trip, and is needed only for planning, columns and counts.
            large = any((shard.size or 0) > PIECE_SIZE for shard in self.shards)
            if large or self.settings.columns or self.settings.order.even:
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
        settings = self.settings
        decoder = Decoder(settings, chooser(splitter, settings.columns), self._skip)
        known = built_in(splitter)
        heads, headers = self._heads(known), None
        if known is not None and type(known)._header is not Format._header:
            headers = Headers(known, settings, self.shards, heads, self.tasks)
        pieces = PieceReader(splitter, settings, heads, headers, self._skip)
        schedule, states = await self._aside(self._plan, splitter, pieces)
        beginning = states.load(settings.state)
        self._pump = pump = Pump(
            schedule, beginning, pieces, self._fetcher, self.tasks, self._channel
        )
        if settings.progress:
            self.tasks.spawn(show_progress(self._total_size(), lambda: pump.ahead.consumed))
        self._begin(states, beginning, decoder)

    def _plan(
        self, splitter: AsyncSplitter[Any], pieces: PieceReader
    ) -> tuple[Schedule, StateFormat]:
        order, shards = self.settings.order, self.shards
        pipes = [shard.url for shard in shards if shard.size is None and is_local(shard.url)]
        if pipes and (order.epochs != 1 or len(set(pipes)) < len(pipes)):
            raise SpecError("a pipe can be read only once; copy it to a file", url=pipes[0])
        if order.even and (uncounted := next((s for s in shards if s.records is None), None)):
            raise SpecError(
                "even needs each shard's record count; give it an index, or write the counts with "
                "`aioshard count --save "
                "FILE` and open aioshard.Manifest(FILE), or use epochs=None and stop every rank "
                "after the same number of batches",
                url=uncounted.url,
            )
        schedule = Schedule(Pieces(shards, pieces.divisibility(shards)), order)
        known = built_in(splitter)
        options = {
            "format": known._order_key if known else type(splitter).__name__,
            "shuffle_buffer": order.shuffle_buffer if order.shuffle else None,
        }
        data = fingerprint(shards, with_counts=order.even is not None)
        return schedule, StateFormat("reader", schedule, data, options)

    def _total_size(self) -> int | None:
        order, sizes = self.settings.order, [shard.size for shard in self.shards]
        if order.epochs is None or order.world_size > 1 or self.settings.state or None in sizes:
            return None
        return order.epochs * sum(filter(None, sizes))
