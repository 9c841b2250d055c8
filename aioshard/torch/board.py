"""What a data set and the copies of it in its loader's workers tell each other.

It lies in shared memory, which survives both fork and spawn. Any copy that is not a worker's takes
a board of its own before it has workers, so ranks that were handed one data set never meet here.
"""

import os
import weakref
from typing import Any

import torch

from aioshard.torch.seats import in_worker, this_worker

# After these cells, each worker has one: the size of its crew, once it has taken the saved state.
_EPOCH, _LOADS, _READ_BY_WORKERS, _FIRST_CLAIM = range(4)
_MOST_WORKERS = 1024

_boards: weakref.WeakSet["Board"] = weakref.WeakSet()


class Board:
    def __init__(self, epoch: int) -> None:
        self._shared = torch.zeros(_FIRST_CLAIM + _MOST_WORKERS, dtype=torch.int64, device="cpu")
        self._owner: int | None = None
        self._last_reader: int | None = None
        self._set_by_worker = False
        self._loads = 0
        self.set_epoch(epoch)
        _boards.add(self)

    def __getstate__(self) -> dict[str, Any]:
        self._cells()
        return self.__dict__ | {"_owner": None, "_last_reader": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        _boards.add(self)

    def set_epoch(self, epoch: int) -> None:
        self._epoch, self._set_by_worker = epoch, in_worker()
        if not self._set_by_worker:
            self._cells()[_EPOCH] = epoch

    def epoch(self) -> int:
        """A new worker keeps what it was started with, however long it took to start."""
        if self._is_persistent() and not self._set_by_worker:
            self._epoch = int(self._shared[_EPOCH])
        return self._epoch

    def begin_pass(self) -> None:
        self._last_reader = os.getpid()
        self._cells()[_READ_BY_WORKERS] = in_worker()

    def is_read_elsewhere(self) -> bool:
        return not in_worker() and bool(self._cells()[_READ_BY_WORKERS])

    def is_unclaimed(self) -> bool:
        """Whether this worker belongs to the first pass since the state was saved here."""
        worker, workers = this_worker()
        claims = self._cells()[_FIRST_CLAIM:].tolist()
        return not claims[worker] and set(claims) <= {0, workers}

    def claim(self) -> None:
        worker, workers = this_worker()
        self._cells()[_FIRST_CLAIM + worker] = workers

    def announce_state(self) -> None:
        self._loads += 1
        self._cells()[_LOADS] = self._loads
        self._cells()[_READ_BY_WORKERS:] = 0

    def has_missed_state(self) -> bool:
        """Whether a state awaits this pass that was loaded after this worker had got its copy."""
        is_stale = self._is_persistent() and int(self._shared[_LOADS]) != self._loads
        return is_stale and self.is_unclaimed()

    def _is_persistent(self) -> bool:
        return in_worker() and self._last_reader == os.getpid()

    def _cells(self) -> Any:
        if self._owner != os.getpid() and not in_worker():
            with torch.inference_mode(False):  # Or it could never be written to outside that mode.
                self._shared = self._shared.clone().share_memory_()
            self._owner = os.getpid()
        return self._shared


def _before_fork() -> None:
    for board in list(_boards):
        board._cells()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)
