"""The life of a supply that has a pump: starting it, handing out its blocks, and freeing it all."""

import asyncio
from dataclasses import replace
from typing import Any

from aioshard.batching import View
from aioshard.fetch import Counters
from aioshard.plan.progress import Progress
from aioshard.plan.state import Saved, State
from aioshard.reading.channel import Channel
from aioshard.reading.consume.decoding import Decoder
from aioshard.reading.consume.portions import Place, Portions
from aioshard.reading.consume.provider import Portion, Stats, reader_closed, stats_of
from aioshard.reading.options import Settings
from aioshard.reading.planning import Plan
from aioshard.resources import Resources
from aioshard.runtime.scope import Scope
from aioshard.runtime.signals import Signal
from aioshard.shard import Shard


class Hosted:
    """Runs one reader's pump on the client's event loop.

    It holds no reference to the Reader, so dropping that runs its finalizer, which closes this.
    """

    gives_arrow = False

    def __init__(self, resources: Resources, scope: Scope, settings: Settings) -> None:
        self.settings = settings
        self.rank, self.world_size = settings.order.rank, settings.order.world_size
        self.shards: list[Shard] = []
        self.tasks, self.stopping = scope.tasks, scope.stopping
        self._resources = resources
        self._scope = scope
        self._counters = Counters()
        self._channel = Channel()
        self._opened, self._plan_chosen = Signal(), Signal()
        self._failure: Exception | None = None
        self._portions: Portions | None = None
        scope.stopping.subscribe(self._opened.set)
        scope.stopping.subscribe(self._channel.discard)

    def check_undecoded(self) -> None:
        raise ValueError("a payload is bytes as one shard stores them; use aioshard.open")

    def schemas(self) -> list[Any]:
        return []

    def check_arrow(self) -> None:
        if self.settings.positions:
            raise ValueError("an Arrow batch has no place for positions; leave that option out")

    def resume_from(self, state: Saved) -> None:
        self.settings = replace(self.settings, state=state)

    def join_mix(self) -> None:
        self._plan_chosen.set()

    def check_loop(self) -> None:
        self._scope.check_loop()

    def has_started(self) -> bool:
        return self._scope.loop is not None or self.stopping.is_set

    def has_state(self) -> bool:
        return self.settings.state is not None

    def opening(self) -> Signal | None:
        if self._portions is not None:
            return None
        if self._failure is not None:
            raise self._failure
        self._scope.check_open("reader")
        self._scope.start(self._run)
        return self._opened

    def is_open(self) -> bool:
        return self._portions is not None

    def first_state(self) -> State:
        return self._dump(self._plan.beginning)

    def poll(self, place: Place | None, on_loop: bool, view: View) -> Portion | Signal:
        assert self._portions is not None
        self._plan_chosen.set()
        outcome = self._portions.poll(self._or_first(place), on_loop, view)
        if isinstance(outcome, Portion) and outcome.ends_all and (fault := self._cut_off()):
            return Portion([], place, fault=fault)
        return outcome

    def stats(self) -> Stats:
        return stats_of(self._counters)

    def closing(self) -> Signal | None:
        return self._scope.close()

    async def aclose(self) -> None:
        await self._scope.aclose()

    async def _produce(self) -> None:
        """Call `_begin`, and then fill the channel."""
        raise NotImplementedError

    def _begin(self, plans: tuple[Plan, Plan], decoder: Decoder) -> None:
        """`plans` are the usual one, and the one for `by_shard`."""
        self._plans, threads = plans, self._resources.threads.functions
        portions = Portions(self._channel, decoder, self._dump, plans[0].schedule, threads)
        self._scope.exits.push_async_callback(portions.stop, wait=self._resources.is_implicit)
        self._portions = portions
        self._opened.set()

    @property
    def _plan(self) -> Plan:
        return self._plans[self._channel.by_step]

    def _dump(self, progress: Progress) -> State:
        return self._plan.states.dump(progress)

    def _cut_off(self) -> Exception | None:
        """Only a pump that ran to its end may end the records without an error."""
        return self._failure or (reader_closed() if self.stopping.is_set else None)

    def _or_first(self, place: Place | None) -> Place:
        return place or Place(0, 0, self._plan.beginning.fresh - 1)

    async def _run(self) -> None:
        self._scope.exits.callback(self._channel.discard)
        try:
            await self._produce()
        except Exception as error:
            self._failure = error
        except asyncio.CancelledError:
            self.stopping.set()
            raise
        finally:
            self._opened.set()
            self._channel.end()
