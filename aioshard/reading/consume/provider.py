"""What a buffer draws from: the records of one spec, or a mix of several."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, Protocol

from aioshard.batching import View
from aioshard.fetch import Counters
from aioshard.plan.state import Saved, State
from aioshard.runtime.scope import closed_error
from aioshard.runtime.signals import Signal
from aioshard.runtime.tasks import Tasks
from aioshard.shard import Shard


@dataclass(frozen=True, slots=True)
class Stats:
    """A reader's counts at one moment. `bytes` are those received, read-ahead included."""

    records: int = 0
    bytes: int = 0
    requests: int = 0
    retries: int = 0
    hedges: int = 0
    cache_hits: int = 0
    skipped: int = 0
    wait_seconds: float = 0.0


def stats_of(counters: Counters) -> Stats:
    return Stats(**asdict(counters))


@dataclass(slots=True)
class Portion:
    """Records that are ready to deliver. Nothing follows a fault."""

    records: list[Any]
    after: Any
    """The place to ask for next."""
    state_after: Callable[[int], State] | None = None
    """The state once this many of the records, from one to all, are delivered.

    An empty portion has it only if it moves the state on, and is then asked about zero.
    """
    fault: BaseException | None = None
    ends_shard: bool = False
    ends_all: bool = False
    rewind: Callable[[int], Any] | None = None
    """Puts its frames back, and gives the place of the record with this index."""


def reader_closed() -> RuntimeError:
    return closed_error("reader")


class Supply(Protocol):
    """Its methods never wait. They may be called on any thread, but `poll` on one at a time."""

    tasks: Tasks
    rank: int
    world_size: int
    stopping: Signal
    """Set once the supply, or its client, has begun to close."""
    gives_arrow: bool
    """Whether, once open, it can be polled for Arrow."""

    @property
    def shards(self) -> list[Shard]: ...

    def check_undecoded(self) -> None:
        """Raise `ValueError` unless it can give its records' bytes."""

    def schemas(self) -> list[Any]:
        """Once open, those of the columnar shards whose rows it gives unchanged."""

    def check_arrow(self) -> None:
        """Raise `ValueError` if its options rule out Arrow batches."""

    def resume_from(self, state: Saved) -> None:
        """Only before it starts."""

    def join_mix(self) -> None:
        """Note that `by_shard` will not be called, so that reading ahead need not wait to see."""

    def check_loop(self) -> None:
        """Raise `RuntimeError` if it has started on another event loop than the running one."""

    def has_started(self) -> bool: ...

    def has_state(self) -> bool: ...

    def opening(self) -> Signal | None:
        """Start if need be. Gives a signal until it is open, and raises if that failed."""

    def is_open(self) -> bool: ...

    def first_state(self) -> State: ...

    def poll(self, place: Any, on_loop: bool, view: View) -> Portion | Signal:
        """The portion at a place, `None` being the first. The last place may be polled again."""

    def stats(self) -> Stats: ...

    def closing(self) -> Signal | None:
        """Begin to close if need be. Gives a signal until everything is freed."""

    async def aclose(self) -> None: ...
