"""The iterable data sets."""

import copy
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, Unpack

from aioshard import sync
from aioshard.arguments import byte_size, whole_number
from aioshard.client import OpenOptions, divide_options
from aioshard.errors import SpecError, StateError
from aioshard.plan.assignment import Even
from aioshard.plan.state import Saved
from aioshard.reading.mix import CommonSeed, Until
from aioshard.resolve import check_spec
from aioshard.resources import DEFAULT_MEMORY
from aioshard.shard import Shard
from aioshard.specs.manifest import Spec
from aioshard.specs.origins import is_pipe
from aioshard.torch.passes import BatchSize, Request, Streamed
from aioshard.torch.seats import Ranking


class ShardDataset(Streamed):
    """`aioshard.open`'s records, divided among the ranks and then among each rank's workers.

    The spec is listed here, once. `batch_size` gives lists. `batches_per_epoch` gives each rank
    that many items of an endless stream. `memory` is for the rank, and `state` for the first pass.
    """

    _kind = "reader"

    def __init__(
        self,
        spec: Spec,
        *,
        batch_size: BatchSize = None,
        batches_per_epoch: int | None = None,
        **options: Unpack[OpenOptions],
    ) -> None:
        if batches_per_epoch is not None and options.get("epochs") is not None:
            raise ValueError("batches_per_epoch draws from an endless stream; leave out epochs")
        spec = check_spec(spec)
        ranking = Ranking(options.pop("rank", None), options.pop("world_size", None))
        epoch = whole_number("start_epoch", options.pop("start_epoch", 0), minimum=0)
        super().__init__(ranking, epoch, batch_size, batches_per_epoch, options.pop("state", None))
        self._options: dict[str, Any] = dict(options)
        self._shards: list[Shard] = []
        self._check_options()
        self._shards = self._list(spec)

    def _list(self, spec: Spec) -> list[Shard]:
        if not self._is_even():
            return sync.ls(spec, **divide_options(self._options)[0])
        # Opening finds the counts too. With more ranks than records, this one has nothing to read.
        options = dict(self._options)
        options.update(even="drop", world_size=sys.maxsize, epochs=1, progress=False)
        with sync.open(spec, **options) as reader:
            return reader.shards

    def _is_even(self) -> bool:
        return self._options.get("even") is not None

    def _evened(self, even: Even) -> Self:
        evened = copy.copy(self)
        evened._options = self._options | {"even": even}
        evened._check_options()
        evened._shards = evened._list(self._shards)
        return evened

    def _epoch(self, earlier: Mapping[str, Any] | None) -> int:
        return self._board.epoch() if earlier is None else int(earlier["options"]["start_epoch"])

    def _reader(self, request: Request, state: Saved | None) -> sync.Reader[Any]:
        seat, options = request.seat, dict(self._options)
        if seat.workers > 1:
            _refuse_pipes(self._shards)
        sharers = seat.workers * (1 if "memory" in options else request.sharers)
        options |= {
            "memory": -(-byte_size("memory", options.get("memory", DEFAULT_MEMORY)) // sharers),
            "rank": seat.rank * seat.workers + seat.worker,
            "world_size": seat.ranks * seat.workers,
            "start_epoch": self._epoch(request.earlier),
            "state": state,
        }
        if request.endless:
            options["epochs"] = None
        if seat.worker:
            options["progress"] = False
        return sync.open(self._shards, **options)


def _refuse_pipes(shards: list[Shard]) -> None:
    for shard in shards:
        if is_pipe(shard):
            reason = "workers cannot share a pipe; copy it to a file, or set num_workers to 0"
            raise SpecError(reason, url=shard.url)


class MixDataset(Streamed):
    """Records drawn by weight from `ShardDataset`s or other mixes, as `aioshard.mix` draws.

    Batching and `state` belong to the mix. `even`, `rank` and `world_size` may be given to the mix
    or to its data sets.
    """

    _kind = "mix"

    def __init__(
        self,
        datasets: Iterable["ShardDataset | MixDataset"],
        weights: Sequence[float],
        *,
        seed: int = 0,
        until: Until = "first",
        state: Saved | None = None,
        batch_size: BatchSize = None,
        batches_per_epoch: int | None = None,
        even: Even | None = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        if isinstance(datasets, Streamed):
            raise TypeError("MixDataset needs a list of ShardDatasets, not one data set")
        parts = list(datasets)
        for part in parts:
            if not isinstance(part, ShardDataset | MixDataset):
                raise TypeError(f"MixDataset mixes ShardDatasets, not a {type(part).__name__}")
            if type(part).__iter__ is not Streamed.__iter__:
                raise TypeError(
                    f"a mix would pass over {type(part).__name__}.__iter__; use transform instead"
                )
            if (part._batch_size, part._batches_per_epoch, part._saved) != (None, None, None):
                raise ValueError(
                    "give batch_size, batches_per_epoch and state to the mix, not to its data sets"
                )
        if rank is None and world_size is None and parts:
            (rank, world_size), *others = {part._ranking.given for part in parts}
            if others:
                raise ValueError("the data sets differ in rank or world_size; give both to the mix")
        super().__init__(Ranking(rank, world_size), 0, batch_size, batches_per_epoch, state)
        self._parts = parts
        self._weights = list(weights)
        self._seed = whole_number("seed", seed)
        self._until = until
        self._check_options()
        if even is not None:
            self._parts = [part._evened(even) for part in parts]

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the passes that follow, for the draws and for every data set."""
        for part in self._parts:
            part.set_epoch(epoch)

    def _begin_pass(self) -> None:
        super()._begin_pass()
        for part in self._parts:
            part._begin_pass()

    def _is_even(self) -> bool:
        return any(part._is_even() for part in self._parts)

    def _evened(self, even: Even) -> Self:
        evened = copy.copy(self)
        evened._parts = [part._evened(even) for part in self._parts]
        return evened

    def _epoch(self, earlier: Mapping[str, Any] | None) -> int:
        return self._parts[0]._epoch(earlier and earlier["readers"][0]) if self._parts else 0

    def _reader(self, request: Request, state: Saved | None) -> sync.Reader[Any]:
        parts, sharers = self._parts, request.sharers * len(self._parts)
        earlier = [None] * len(parts) if request.earlier is None else request.earlier["readers"]
        if len(earlier) != len(parts):
            raise StateError(f"the state is from a mix of {len(earlier)}, not {len(parts)}")
        readers = [
            part._reader(request._replace(earlier=each, sharers=sharers), None)
            for part, each in zip(parts, earlier, strict=True)
        ]
        seed = self._seed + self._epoch(request.earlier)
        if self._is_even():
            seed = CommonSeed(seed)
        return sync.mix(readers, self._weights, seed=seed, until=self._until, state=state)
