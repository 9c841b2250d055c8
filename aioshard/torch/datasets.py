"""The iterable data sets."""

import copy
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, Unpack

from aioshard import sync
from aioshard.arguments import byte_size, whole_number
from aioshard.client import OpenOptions
from aioshard.docstrings import section, with_sections
from aioshard.errors import SpecError, StateError
from aioshard.plan.assignment import Even
from aioshard.plan.state import Saved
from aioshard.reading.mix import CommonSeed, Until
from aioshard.resolve import Listed, check_spec
from aioshard.resources import DEFAULT_MEMORY
from aioshard.shard import Shard
from aioshard.specs.describing import describe_spec
from aioshard.specs.manifest import Spec
from aioshard.specs.origins import is_pipe
from aioshard.sync.client import list_once
from aioshard.torch.passes import BatchSize, IterableBase, ReaderRequest
from aioshard.torch.ranks import RankResolver


@with_sections(
    section(sync.open, "Options", without=["rank", "world_size", "start_epoch", "state"]),
    section(sync.Client, "Client options", without=["memory"]),
)
class ShardDataset(IterableBase):
    """An `IterableDataset` of a spec's records, divided among the ranks and then their workers.

    It lists the spec once, when it is made. All ranks must have the same `num_workers`.

    Data set options:
        batch_size=None: Give lists of this many records, or the batches of a strategy.
        batches_per_epoch=None: Give saved rank this many items of an endless stream, and a `len()`.
        rank=None, world_size=None: By default those of `torch.distributed`, or else 0 and 1.
        start_epoch=0: The epoch until `set_epoch` is called.
        state=None: Where the first pass resumes; see `states`.
        memory="256MiB": The rank's budget for read-ahead, which its workers divide.

    Raises:
        TypeError, ValueError: An option is wrong.
        Whatever `aioshard.ls` raises, and later what a reader raises, from workers too.

    Example:
        dataset = ShardDataset("data/*.jsonl", shuffle=True)
        loader = DataLoader(dataset, batch_size=64, num_workers=4)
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
        ranks = RankResolver(options.pop("rank", None), options.pop("world_size", None))
        epoch = whole_number("start_epoch", options.pop("start_epoch", 0), minimum=0)
        super().__init__(ranks, epoch, batch_size, batches_per_epoch, options.pop("state", None))
        self._options: dict[str, Any] = dict(options)
        self._shards: list[Shard] = []
        self._check_options()
        self._shards, self._spec_text = self._list(spec), describe_spec(spec)

    def __repr__(self) -> str:
        condition = f"shards={len(self._shards)} epoch={self._epoch(None)}"
        return f"<{type(self).__name__} {self._spec_text} {condition}>"

    def _list(self, spec: Spec) -> list[Shard]:
        shards = list_once(spec, self._options)
        if not self._is_even():
            return shards
        # `even` makes a reader count the records. With so many ranks, it has none of its own.
        options = dict(self._options)
        options.update(even="drop", world_size=sys.maxsize, epochs=1, progress=False)
        with sync.open(shards, **options) as reader:
            return Listed(reader.shards, shards.passed_over if isinstance(shards, Listed) else ())

    def _is_even(self) -> bool:
        return self._options.get("even") is not None

    def _with_even(self, even: Even) -> Self:
        copied = copy.copy(self)
        copied._options = self._options | {"even": even}
        copied._check_options()
        copied._shards = copied._list(self._shards)
        return copied

    def _epoch(self, earlier: Mapping[str, Any] | None) -> int:
        return self._shared.epoch() if earlier is None else int(earlier["options"]["start_epoch"])

    def _reader(self, request: ReaderRequest, state: Saved | None) -> sync.Reader[Any]:
        who, options = request.who, dict(self._options)
        if who.workers > 1 and (pipe := next(filter(is_pipe, self._shards), None)):
            reason = "workers cannot share a pipe; copy it to a file, or set num_workers to 0"
            raise SpecError(reason, url=pipe.url)
        shares = who.workers * (1 if "memory" in options else request.memory_shares)
        options |= {
            "memory": -(-byte_size("memory", options.get("memory", DEFAULT_MEMORY)) // shares),
            "rank": who.rank * who.workers + who.worker,
            "world_size": who.ranks * who.workers,
            "start_epoch": self._epoch(request.earlier),
            "state": state,
        }
        if request.endless:
            options["epochs"] = None
        if who.worker:
            options["progress"] = False
        return sync.open(self._shards, **options)


class MixDataset(IterableBase):
    """An `IterableDataset` that draws saved record from one of `datasets`, at random by `weights`.

    The data sets are `ShardDataset`s or other mixes. Batching and `state` belong to the mix, and
    its `set_epoch` sets the epoch of every data set.

    Options:
        seed=0: The draws of epoch `e` use `seed + e`.
        until="first": End when a draw finds its data set empty, or with "all" when all are empty.
        state=None: Where the first pass resumes; see `states`.
        batch_size=None: Give lists of this many records, or the batches of a strategy.
        batches_per_epoch=None: Give saved rank this many items of an endless stream, and a `len()`.
        even=None, rank=None, world_size=None: For all the data sets, in place of their own.

    Raises:
        TypeError: A data set is of another kind, or has its own `__iter__`.
        ValueError: The weights or an option are wrong, or the data sets differ in their ranks.

    Example:
        mixed = MixDataset([ShardDataset("data/*.jsonl"), ShardDataset("data/*.tsv")], [9, 1])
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
        if isinstance(datasets, IterableBase):
            raise TypeError("MixDataset needs a list of ShardDatasets, not one data set")
        inputs = list(datasets)
        for each in inputs:
            if not isinstance(each, ShardDataset | MixDataset):
                raise TypeError(f"MixDataset mixes ShardDatasets, not a {type(each).__name__}")
            if type(each).__iter__ is not IterableBase.__iter__:
                raise TypeError(
                    f"a mix would pass over {type(each).__name__}.__iter__; use transform instead"
                )
            if (each._batch_size, each._batches_per_epoch, each._saved) != (None, None, None):
                raise ValueError(
                    "give batch_size, batches_per_epoch and state to the mix, not to its data sets"
                )
        if rank is None and world_size is None and inputs:
            (rank, world_size), *others = {each._ranks.given for each in inputs}
            if others:
                raise ValueError("the data sets differ in rank or world_size; give both to the mix")
        super().__init__(RankResolver(rank, world_size), 0, batch_size, batches_per_epoch, state)
        self._inputs = inputs
        self._weights = list(weights)
        self._seed = whole_number("seed", seed)
        self._until = until
        self._check_options()
        if even is not None:
            self._inputs = [each._with_even(even) for each in inputs]

    def __repr__(self) -> str:
        more = f" and {len(self._inputs) - 2:,} more" if len(self._inputs) > 2 else ""
        return f"<{type(self).__name__} of {self._inputs[:2]}{more}>"

    def set_epoch(self, epoch: int) -> None:
        for each in self._inputs:
            each.set_epoch(epoch)

    def _begin_pass(self) -> None:
        super()._begin_pass()
        for each in self._inputs:
            each._begin_pass()

    def _is_even(self) -> bool:
        return any(each._is_even() for each in self._inputs)

    def _with_even(self, even: Even) -> Self:
        copied = copy.copy(self)
        copied._inputs = [each._with_even(even) for each in self._inputs]
        return copied

    def _epoch(self, earlier: Mapping[str, Any] | None) -> int:
        return self._inputs[0]._epoch(earlier and earlier["readers"][0]) if self._inputs else 0

    def _reader(self, request: ReaderRequest, state: Saved | None) -> sync.Reader[Any]:
        inputs, shares = self._inputs, request.memory_shares * len(self._inputs)
        earlier = [None] * len(inputs) if request.earlier is None else request.earlier["readers"]
        if len(earlier) != len(inputs):
            raise StateError(f"the state is from a mix of {len(earlier)}, not {len(inputs)}")
        readers = [
            each._reader(request._replace(earlier=saved, memory_shares=shares), None)
            for each, saved in zip(inputs, earlier, strict=True)
        ]
        seed = self._seed + self._epoch(request.earlier)
        if self._is_even():
            seed = CommonSeed(seed)
        return sync.mix(readers, self._weights, seed=seed, until=self._until, state=state)
