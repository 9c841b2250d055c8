"""What a pipeline and its producer know of each other."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from aioshard.batching import View
from aioshard.errors import CorruptError
from aioshard.fetch import Counters
from aioshard.plan.epochs import Epochs
from aioshard.plan.progress import Progress
from aioshard.plan.state import Saved, StateFormat
from aioshard.reading.channel import Channel
from aioshard.reading.options import Column, Settings
from aioshard.resources import Resources
from aioshard.runtime.tasks import Tasks
from aioshard.shard import Shard

if TYPE_CHECKING:
    from aioshard.formats.columnar.parsed import ArrowDecoder


class Plan(NamedTuple):
    """What a reader is to read, from where, and how its states are written."""

    schedule: Epochs
    states: StateFormat
    beginning: Progress


@dataclass(frozen=True, slots=True)
class Context:
    """What a pipeline gives to the function that opens its producer."""

    settings: Settings
    saved: Saved | None
    resources: Resources
    tasks: Tasks
    counters: Counters
    channel: Channel
    skip: Callable[[CorruptError], None] | None
    """Reports a corrupt record and returns. `None` if such a record is to be an error."""
    view: Callable[[], View]
    """Gives the view that the consumer last asked for."""


@dataclass(frozen=True, slots=True)
class Producer:
    """Opened data, and the function that puts its blocks in the channel."""

    shards: list[Shard]
    plan: Plan
    plan_by_shard: Plan
    """The same object as `plan`, unless giving whole shards to ranks changes anything."""
    run: Callable[[Plan], Awaitable[None]]
    select_columns: Callable[[Any], Any] | None = None
    """For decoded records, if the producer does not select the columns itself."""
    unchecked_columns: Sequence[Column] = ()
    """The chosen names, if only the records can show whether they exist."""
    is_columnar: bool = False
    schema: Callable[[], Any] = lambda: None
    declared_columns: Callable[[], Sequence[str]] = tuple
    filter_schema: Any = None
    """The types of a row format's records before their columns are selected, if they are fixed."""
    arrow_decoder: "Callable[[], ArrowDecoder] | None" = None
    """For a row format that can be read in the view "arrow". The first call loads pyarrow."""
