"""`mix`: one supply that draws from several by weight."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple
from functools import lru_cache, partial
from itertools import accumulate
from numbers import Real
from typing import Any, Literal, NamedTuple

from aioshard.arguments import one_of, whole_number
from aioshard.batching import View
from aioshard.errors import StateError
from aioshard.plan.permutations import words
from aioshard.plan.state import Regrouped, Saved, State, seal, unseal
from aioshard.reading.consume.provider import Portion, Stats
from aioshard.reading.consume.state import Outlet
from aioshard.reading.options import check_state
from aioshard.runtime.signals import Signal
from aioshard.shard import Shard

Until = Literal["first", "all"]

_DRAWS_AT_ONCE = 1024
_WEIGHT_SCALE = 1 << 32
_WORD = (1 << 64) - 1
_STIR = 0x9E3779B97F4A7C15  # Odd, so multiplying by it loses nothing.


class CommonSeed(int):
    """A seed that gives every rank the same draws, so that equal shares also end together."""


class _Part(NamedTuple):
    """How far the mix has got in one of its readers."""

    portion: Portion
    used: int
    state_before: Callable[[], State]

    def state(self, more: int = 0) -> State:
        used, state_after = self.used + more, self.portion.state_after
        if state_after is None or (not used and self.portion.records):
            return self.state_before()
        return state_after(used)


class _Place(NamedTuple):
    draws: int
    parts: tuple[_Part, ...]


class Mix:
    gives_arrow = False

    def __init__(
        self,
        outlets: Sequence[Outlet],
        weights: Sequence[float],
        seed: int,
        until: Until,
        state: Saved | None,
    ) -> None:
        one_of("until", until, ("first", "all"))
        self._weights = _scaled(weights, len(outlets))
        self._seed = whole_number("seed", seed)
        self._until = until
        self._saved = check_state(state)
        self._supplies = supplies = [outlet.supply for outlet in outlets]
        taken = any(outlet.buffer.refusal for outlet in outlets) or len(set(outlets)) < len(outlets)
        if taken or any(supply.has_started() or supply.has_state() for supply in supplies):
            raise ValueError(
                "mix needs readers that are unopened and its own, and takes the state for them all"
            )
        self.rank, self.world_size = supplies[0].rank, supplies[0].world_size
        self.tasks = supplies[0].tasks
        self.stopping = Signal()
        self._first_draw = 0
        self._started = False
        drawer = 0 if isinstance(seed, CommonSeed) else self.rank
        self._words = lru_cache(maxsize=1)(partial(words, _DRAWS_AT_ONCE, "mix", seed, drawer))
        for outlet in outlets:
            outlet.hand_over().stopping.subscribe(self._part_stopped)

    @property
    def shards(self) -> list[Shard]:
        return [shard for supply in self._supplies for shard in supply.shards]

    def check_undecoded(self) -> None:
        raise ValueError("a payload is bytes as one shard stores them, so it cannot go with mix")

    def schemas(self) -> list[Any]:
        return [schema for supply in self._supplies for schema in supply.schemas()]

    def check_arrow(self) -> None:
        for supply in self._supplies:
            supply.check_arrow()

    def resume_from(self, state: Saved) -> None:
        self._saved = state

    def join_mix(self) -> None:
        """Its readers were told when it was made."""

    def check_loop(self) -> None:
        for supply in self._supplies:
            supply.check_loop()

    def has_started(self) -> bool:
        return self._started or self.stopping.is_set

    def has_state(self) -> bool:
        return self._saved is not None

    def opening(self) -> Signal | None:
        if not self._started:
            if self._saved is not None:
                self._load(self._saved)
            self._started = True
        return next(filter(None, [supply.opening() for supply in self._supplies]), None)

    def is_open(self) -> bool:
        return all(supply.is_open() for supply in self._supplies)

    def first_state(self) -> State:
        return self._dump(self._first_place(), [])

    def poll(self, place: _Place | None, on_loop: bool, view: View) -> Portion | Signal:
        """Draws until a reader runs out of records at hand. Each poll asks just one for more."""
        place = place or self._first_place()
        parts = place.parts
        used = [part.used for part in parts]
        records: list[Any] = []
        choices: list[int] = []
        bounds = list(accumulate(self._weights))
        chunk, within = divmod(place.draws, _DRAWS_AT_ONCE)
        choice: int | None = None
        for word in self._words(chunk)[within:]:
            choice = bisect_right(bounds, word * bounds[-1] >> 64)
            if used[choice] == len(parts[choice].portion.records):
                choice = self._passing_over_ended(choice, word, parts, used)
                if choice is None or used[choice] == len(parts[choice].portion.records):
                    break
            records.append(parts[choice].portion.records[used[choice]])
            used[choice] += 1
            choices.append(choice)
        if records:
            after = tuple(part._replace(used=n) for part, n in zip(parts, used, strict=True))
            return Portion(
                records,
                _Place(place.draws + len(records), after),
                lambda delivered: self._dump(place, choices[:delivered]),
            )
        if choice is None:
            return Portion([], place, ends_all=True)
        return self._refill(place, choice, on_loop)

    def stats(self) -> Stats:
        columns = zip(*(astuple(supply.stats()) for supply in self._supplies), strict=True)
        return Stats(*map(sum, columns))

    def closing(self) -> Signal | None:
        self.stopping.set()
        return next(filter(None, [supply.closing() for supply in self._supplies]), None)

    async def aclose(self) -> None:
        self.closing()
        for supply in self._supplies:
            await supply.aclose()

    def _part_stopped(self) -> None:
        if not self.stopping.is_set:
            self.closing()

    def _passing_over_ended(
        self, choice: int, word: int, parts: Sequence[_Part], used: list[int]
    ) -> int | None:
        """Always by way of the same ended readers, so it does not matter when we learnt of them."""
        weights = list(self._weights)
        while parts[choice].portion.ends_all and used[choice] == len(parts[choice].portion.records):
            weights[choice] = 0
            if self._until == "first" or not any(weights):
                return None
            word = word * _STIR & _WORD
            bounds = list(accumulate(weights))
            choice = bisect_right(bounds, word * bounds[-1] >> 64)
        return choice

    def _refill(self, place: _Place, choice: int, on_loop: bool) -> Portion | Signal:
        spent = place.parts[choice]
        if spent.portion.fault is not None:
            return Portion([], place, fault=spent.portion.fault)
        portion = self._supplies[choice].poll(spent.portion.after, on_loop, "records")
        if isinstance(portion, Signal):
            return portion
        before, state_after = spent.state_before, spent.portion.state_after
        part = _Part(portion, 0, partial(state_after, spent.used) if state_after else before)
        return Portion(
            [], place._replace(parts=(*place.parts[:choice], part, *place.parts[choice + 1 :]))
        )

    def _first_place(self) -> _Place:
        parts = (_Part(Portion([], None), 0, supply.first_state) for supply in self._supplies)
        return _Place(self._first_draw, tuple(parts))

    def _options(self) -> State:
        return {"seed": self._seed, "weights": list(self._weights), "until": self._until}

    def _dump(self, place: _Place, choices: list[int]) -> State:
        drawn = Counter(choices)
        readers = [part.state(drawn[index]) for index, part in enumerate(place.parts)]
        return seal(
            "mix",
            {
                "options": self._options(),
                "rank": self.rank,
                "world_size": self.world_size,
                "draws": place.draws + len(choices),
                "readers": readers,
            },
        )

    def _load(self, saved: Saved) -> None:
        states = unseal("mix", saved)
        for state in states:
            for name, value in self._options().items():
                if state["options"][name] != value:
                    raise StateError(f"the state is from a mix with other options: {name} differs")
        regrouped = isinstance(saved, Regrouped)
        for index, supply in enumerate(self._supplies):
            own = (Regrouped if regrouped else list)(state["readers"][index] for state in states)
            supply.resume_from(own[0] if isinstance(saved, Mapping) else own)
        mine = [s for s in states if (s["rank"], s["world_size"]) == (self.rank, self.world_size)]
        self._first_draw = max(s["draws"] for s in (mine if mine and not regrouped else states))


def _scaled(weights: Sequence[float], readers: int) -> list[int]:
    """Whole numbers, so that no draw depends on a machine's rounding."""
    weights = list(weights)
    if not readers or len(weights) != readers:
        raise ValueError(f"mix needs a weight for each reader: got {len(weights)} for {readers}")
    if not all(isinstance(w, Real) and 0 <= w < math.inf for w in weights) or not any(weights):
        raise ValueError(f"weights must be numbers, none negative and not all zero: got {weights}")
    largest = max(weights)
    return [max(1, round(w / largest * _WEIGHT_SCALE)) if w else 0 for w in map(float, weights)]
