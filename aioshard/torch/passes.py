"""One pass over an iterable data set, and what `ShardDataset` and `MixDataset` share."""

import os
import weakref
from collections.abc import Iterator, Mapping
from functools import wraps
from typing import Any, ClassVar, NamedTuple, Self

from torch.utils.data import IterableDataset

from aioshard.arguments import whole_number
from aioshard.plan.state import Saved, State
from aioshard.protocols import BatchStrategy
from aioshard.sync import Reader
from aioshard.torch.board import Board
from aioshard.torch.checkpoints import Note, Start, checked, noted, start_from
from aioshard.torch.errors import CARRYING
from aioshard.torch.seats import Ranking, Seat, in_worker, this_worker

BatchSize = int | BatchStrategy[Any, Any] | None


class Request(NamedTuple):
    """What a data set's reader is made from."""

    seat: Seat
    endless: bool
    earlier: Mapping[str, Any] | None
    """Any worker's state of the reader that is being resumed. It says which epoch that was."""
    sharers: int = 1
    """How many readers share the default `memory`."""


class _Pass:
    def __init__(self, reader: Reader[Any], batch_size: BatchSize, given: int, quota: int | None):
        self.pid = os.getpid()
        self._reader = reader
        self._items = reader if batch_size is None else reader.batches(batch_size)
        self._given = given
        self._quota = quota
        self._opened = False

    def next(self) -> Any:
        if self._quota is not None and self._given >= self._quota:
            self.close()
            raise StopIteration
        self._opened = True
        with CARRYING:
            item = next(self._items)
        self._given += 1
        return item

    def state(self) -> State:
        self._opened = True
        with CARRYING:
            state = self._reader.state_dict()
        worker, workers = this_worker()
        return noted(state, Note(workers, worker, self._given))

    def close(self) -> None:
        """An unopened reader holds nothing, and could no longer tell its state once closed."""
        if self._opened:
            self._reader.close()


class _Iterator:
    """The data set keeps the pass for its state, so it is dropping this that ends the reading."""

    def __init__(self, dataset: "Streamed") -> None:
        self._dataset = dataset
        self._begin()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return self._pass.next()

    def state_dict(self) -> State | None:
        """`StatefulDataLoader` saves this too. Only outside workers can passes overlap."""
        return None if in_worker() else self._pass.state()

    def load_state_dict(self, state: State) -> None:
        self._pass.close()
        Streamed.load_state_dict(self._dataset, state)
        self._begin()

    def _begin(self) -> None:
        self._pass = self._dataset._start_pass()
        weakref.finalize(self, self._pass.close).atexit = False


def _refused_pass() -> Iterator[Any]:
    """It fails at its first item, since an error in `iter` would kill a persistent worker."""
    yield from ()
    raise RuntimeError(
        "load_state_dict cannot reach persistent workers that are running; make a new loader"
    )


class Streamed(IterableDataset):  # type: ignore[misc]
    _kind: ClassVar[str]
    """Of its reader's states."""

    def __init__(
        self,
        ranking: Ranking,
        epoch: int,
        batch_size: BatchSize,
        batches_per_epoch: int | None,
        state: Saved | None,
    ) -> None:
        if batches_per_epoch is not None:
            batches_per_epoch = whole_number("batches_per_epoch", batches_per_epoch, minimum=1)
        self._ranking = ranking
        self._board = Board(epoch)
        self._batch_size = batch_size
        self._batches_per_epoch = batches_per_epoch
        self._saved = None if state is None else checked(self._kind, state)
        self._saved_in_worker = False
        self._current: _Pass | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        """A generator reaches our `__iter__` only at its first item, yet its pass has begun."""
        super().__init_subclass__(**options)
        if (iterate := cls.__dict__.get("__iter__")) is not None:

            @wraps(iterate)
            def begin(self: Streamed) -> Any:
                self._current = None
                return iterate(self)

            cls.__iter__ = begin  # type: ignore[method-assign]

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_current": None}

    def __len__(self) -> int:
        if self._batches_per_epoch is None:
            raise TypeError(f"a {type(self).__name__} has a len() only with batches_per_epoch")
        return self._batches_per_epoch

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        return _refused_pass() if self._board.has_missed_state() else _Iterator(self)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the passes that follow, in persistent workers too."""
        self._board.set_epoch(whole_number("epoch", epoch, minimum=0))

    def state_dict(self) -> State:
        """What the latest pass has given in this process. `StatefulDataLoader` calls it."""
        if self._board.is_read_elsewhere():
            raise RuntimeError(
                "a loader's workers read this data set, and only they know its state; "
                "use the state_dict() of torchdata's StatefulDataLoader"
            )
        if self._current is not None and self._current.pid == os.getpid():
            return self._current.state()
        coming = self._next_pass()
        try:
            return coming.state()
        finally:
            coming.close()

    def load_state_dict(self, state: Saved) -> None:
        """The next pass goes on from this state, whatever `set_epoch` says."""
        with CARRYING:
            saved = checked(self._kind, state)
        if in_worker():
            self._spend_state()
        else:
            self._board.announce_state()
        self._saved, self._saved_in_worker, self._current = saved, in_worker(), None

    def _reader(self, request: Request, state: Saved | None) -> Reader[Any]:
        """An unopened reader."""
        raise NotImplementedError

    def _start_pass(self) -> _Pass:
        current = self._next_pass()
        self._spend_state()
        self._begin_pass()
        self._current = current
        return current

    def _begin_pass(self) -> None:
        self._board.begin_pass()

    def _check_options(self) -> None:
        """Making a reader checks them, and fetches nothing."""
        self._pass_from(Start(self._ranking.seat()))

    def _spend_state(self) -> None:
        if self._saved is not None and not self._saved_in_worker and self._board.is_unclaimed():
            self._board.claim()
        self._saved = None

    def _next_pass(self) -> _Pass:
        seat, saved = self._ranking.seat(), self._saved
        if saved is not None and not (self._saved_in_worker or self._board.is_unclaimed()):
            saved = None
        elif isinstance(saved, Mapping) and seat.workers > 1 and not self._saved_in_worker:
            saved = [saved]  # Every worker has this one, so it must be the whole run's.
        with CARRYING:
            return self._pass_from(Start(seat) if saved is None else start_from(saved, seat))

    def _pass_from(self, start: Start) -> _Pass:
        seat, saved, given = start
        earlier = saved if saved is None or isinstance(saved, Mapping) else saved[0]
        limit = self._batches_per_epoch
        reader = self._reader(Request(seat, limit is not None, earlier), saved)
        return _Pass(reader, self._batch_size, given, limit and seat.share(limit))
