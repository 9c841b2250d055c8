"""The supply of one `open`: it lists the shards, finds their format and starts the pump."""

from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar, cast

from aioshard.errors import AioshardError, UnavailableError
from aioshard.fetch import Fetcher
from aioshard.formats.auto import Unnamed, detect_format
from aioshard.formats.base import Format
from aioshard.formats.columnar.known import ColumnarFormat, check_installed
from aioshard.formats.compression import codec_by_name
from aioshard.index.loading import with_counts
from aioshard.index.sidecars import Finder
from aioshard.plan.pieces import PIECE_SIZE
from aioshard.plan.progress import Progress
from aioshard.plan.schedule import Schedule, Step
from aioshard.plan.state import State
from aioshard.protocols import AsyncSplitter
from aioshard.reading.blocks import Block
from aioshard.reading.consume.columns import chooser
from aioshard.reading.consume.decoding import Decoder, Skipper, no_payloads
from aioshard.reading.consume.portions import Place
from aioshard.reading.consume.provider import Stats
from aioshard.reading.options import ReadOptions, check_options
from aioshard.reading.pipeline import Hosted
from aioshard.reading.planning import plan_reading, total_size
from aioshard.reading.produce.foreign import built_in
from aioshard.reading.produce.heads import Headers, Heads, can_look_at
from aioshard.reading.produce.ordered import Pump
from aioshard.reading.produce.pieces import PieceReader
from aioshard.reading.produce.progress_bar import show_progress
from aioshard.resolve import check_spec, resolve
from aioshard.resources import Resources
from aioshard.runtime.signals import Signal
from aioshard.runtime.timeslice import Timeslice
from aioshard.specs.manifest import Spec

if TYPE_CHECKING:
    from aioshard.reading.produce.columnar.footers import Footers
    from aioshard.reading.produce.columnar.producer import ColumnarPump

T = TypeVar("T")

_MANY_SHARDS = 5000  # Planning more than these would hold the event loop for too long.


class Session(Hosted):
    def __init__(self, resources: Resources, spec: Spec, options: ReadOptions) -> None:
        self._spec = check_spec(spec)
        super().__init__(resources, resources.new_scope(), settings := check_options(options))
        if settings.format is not None:
            self._check_format(settings.format)
        self._skip = Skipper(settings.on_error) if settings.skips else None
        self._footers: Footers | None = None
        self._timeslice = Timeslice()

    def schema(self) -> Any:
        return self._footers and self._footers.columns and self._footers.columns.schema

    def schemas(self) -> list[Any]:
        return [self.schema()] if self.gives_arrow and self.schema() is not None else []

    def check_undecoded(self) -> None:
        given = self.settings
        if given.order.shuffle or given.columns or given.where or given.transform:
            raise ValueError(
                "a payload is bytes as one shard stores them, so it cannot go with shuffle, "
                "columns, where or transform"
            )

        if self._footers or isinstance(given.format, ColumnarFormat):
            raise no_payloads()

    @property
    def is_by_shard(self) -> bool:
        return self._channel.by_step

    def deal_whole_shards(self) -> None:
        """Choose the plan for `by_shard`."""
        order = self.settings.order
        if order.even and order.world_size > 1 and not self.has_state():
            raise ValueError(
                "by_shard gives each rank whole shards, and even would divide them; leave even out"
            )
        if self._plan_chosen.is_set and self._plans[0] is not self._plans[1]:
            raise RuntimeError("call by_shard before reading any record")
        self._channel.by_step = True

    def state_after(self, step: Step) -> State:
        return self._dump(step.rest)

    def step_at(
        self, place: Place | None, leaving: Step | None
    ) -> tuple[Step, Place] | Signal | None:
        """The step at a place, or the one after `leaving`, whose other blocks are dropped."""
        self._plan_chosen.set()
        place, self._channel.abandoned = self._or_first(place), leaving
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
        await self._timeslice.yield_if_due()
        kind = Finder if self.settings.order.even else Fetcher
        self._fetcher: Fetcher = self._resources.fetcher(kind, self._counters)
        self.shards = await resolve(self._spec, self._fetcher)
        splitter = self.settings.format or await self._detect_format()
        self._check_format(splitter)
        pump: Pump | ColumnarPump
        if isinstance(known := built_in(splitter), ColumnarFormat):
            pump = await self._open_columnar(known)
        else:
            if isinstance(self._fetcher, Finder) and known is not None:
                self.shards = await with_counts(self._fetcher, self.shards, known)
            pump = await self._open(splitter)
        if isinstance(self._fetcher, Finder):
            self._fetcher.forget()
        if self.settings.progress:
            ahead, total = pump.ahead, total_size(self.shards, self.settings)
            self.tasks.spawn(show_progress(total, lambda: ahead.consumed))
        await self._timeslice.yield_if_due()
        await pump.run()

    async def _chosen_plan(self) -> tuple[Schedule, Progress]:
        """If `by_shard` would change it, the caller's first call chooses."""
        if self._plans[0] is not self._plans[1]:
            await self._plan_chosen.wait()
        return cast(Schedule, self._plan.schedule), self._plan.beginning

    def _check_format(self, splitter: AsyncSplitter[Any]) -> None:
        settings = self.settings
        chooser(splitter, settings.columns)
        if isinstance(known := built_in(splitter), ColumnarFormat):
            check_installed()
            if settings.compression not in ("auto", None):
                raise ValueError(f"{known.name} has its own compression; leave that option out")
        elif settings.order.shuffle_parts:
            raise ValueError("shuffle_parts needs row groups, which only columnar formats have")

    async def _detect_format(self) -> Format[Any]:
        found = await self._aside(detect_format, self.shards)
        first = next(filter(can_look_at, self.shards), None)
        if isinstance(found, Unnamed) and first is not None:
            large = any((shard.size or 0) > PIECE_SIZE for shard in self.shards)
            shapes_plan = large or self.settings.columns or self.settings.order.even
            if not shapes_plan and codec_by_name(first.url):
                return found  # A look costs a round trip, and columnar files are not compressed.
            try:
                head = await self._heads(found).unpacked(first)
            except AioshardError as error:
                if shapes_plan or isinstance(error, UnavailableError):
                    raise
                return found  # Whoever reads that shard reports it, in its turn.
            signed = found.format_of(head)
            if found._recognises(head) and (shapes_plan or isinstance(signed, ColumnarFormat)):
                return signed
        return found

    def _heads(self, known: Format[Any] | None) -> Heads:
        return Heads(
            known, self.settings, self._fetcher, self.tasks, self._resources.threads.decoding
        )

    async def _aside(self, function: Callable[..., T], *arguments: Any) -> T:
        """Work that grows with the number of shards."""
        if len(self.shards) > _MANY_SHARDS:
            return await self._resources.threads.io.run(function, *arguments)
        await self._timeslice.yield_if_due()
        return function(*arguments)

    async def _open(self, splitter: AsyncSplitter[Any]) -> Pump:
        settings = self.settings
        decoder = Decoder(settings, chooser(splitter, settings.columns), self._skip)
        known = built_in(splitter)
        heads, headers = self._heads(known), None
        if known is not None and type(known)._header is not Format._header:
            headers = Headers(known, settings, self.shards, heads, self.tasks)
        pieces = PieceReader(splitter, settings, heads, headers, self._skip)
        plans = await self._aside(
            plan_reading, self.shards, settings, splitter, pieces.divisibility, {}
        )
        self._begin(plans, decoder)
        return Pump(*await self._chosen_plan(), pieces, self._fetcher, self.tasks, self._channel)

    async def _open_columnar(self, known: ColumnarFormat) -> "ColumnarPump":
        settings, threads = self.settings, self._resources.threads.decoding
        # Loading pyarrow takes a good part of a second.
        await threads.run(import_module, "aioshard.reading.produce.columnar.producer")
        from aioshard.reading.produce.columnar.footers import Footers
        from aioshard.reading.produce.columnar.producer import ColumnarPump

        footers = Footers(known, settings, self._fetcher, self.tasks, threads)
        await footers.begin(self.shards)
        if settings.order.even:
            self.shards = await footers.counted(self.shards)
        options = {
            "shuffle_parts": settings.order.shuffle_parts,
            "deletions": footers.deletions.count,
        }
        plans = await self._aside(
            plan_reading,
            self.shards,
            settings,
            known,
            lambda _: lambda shard: not settings.order.even,
            options,
        )
        self._footers, self.gives_arrow = footers, settings.transform is None
        self._begin(plans, Decoder(settings, None, self._skip))
        return ColumnarPump(
            *await self._chosen_plan(),
            settings,
            footers,
            self._fetcher,
            self.tasks,
            threads,
            self._channel,
            self._skip,
        )
