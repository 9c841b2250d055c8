"""Finds this process's rank and its number among the loader's workers."""

from typing import Any, NamedTuple

import torch.distributed
from torch.utils.data import get_worker_info

from aioshard.arguments import whole_number


class WorkerRank(NamedTuple):
    """A process's rank and worker number. A loader without workers counts as one worker."""

    rank: int
    ranks: int
    worker: int
    workers: int

    def share(self, count: int) -> int:
        """How many of `count` items fall to this worker, if the workers take turns."""
        return len(range(self.worker, count, self.workers))


def in_worker() -> bool:
    return get_worker_info() is not None


def this_worker() -> tuple[int, int]:
    worker = get_worker_info()
    return (0, 1) if worker is None else (worker.id, worker.num_workers)


class RankResolver:
    """Gives the caller's `rank` and `world_size`, or else those of `torch.distributed`.

    It asks again each time, since the process group may start after the data set is made.
    """

    def __init__(self, rank: int | None, world_size: int | None) -> None:
        self.given = (
            None if rank is None else whole_number("rank", rank, minimum=0),
            None if world_size is None else whole_number("world_size", world_size, minimum=1),
        )
        self._parent_rank: tuple[int, int] | None = None
        self.current()

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker is in no process group, so it takes its parent's rank along.
        return self.__dict__ | {"_parent_rank": self._distributed_rank()}

    def current(self) -> WorkerRank:
        rank, ranks = self.given
        group = self._distributed_rank()
        if ranks is None:
            ranks = group[1] if group else 1
        if rank is None:
            if group and ranks not in (1, group[1]):
                raise ValueError(
                    f"world_size is {ranks}, and torch.distributed has {group[1]} ranks; "
                    "pass rank too"
                )
            rank = group[0] if group and ranks > 1 else 0
        if rank >= ranks:
            raise ValueError(f"rank must be below world_size ({ranks}), not {rank}")
        return WorkerRank(rank, ranks, *this_worker())

    def _distributed_rank(self) -> tuple[int, int] | None:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return torch.distributed.get_rank(), torch.distributed.get_world_size()
        return self._parent_rank
