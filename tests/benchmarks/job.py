"""What a job is. Timed processes import this, so it stays light."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

ROOT = Path(__file__).resolve().parents[2]
BUCKET = ROOT / ".bench" / "data"
# obstore insists on trusted roots even for plain HTTP. One is far cheaper than the system's.
SPARE_CA = ROOT / ".bench" / "spare-ca.pem"

BATCH = 1024
WINDOWS = (16, 32, 64, 96, 128, 192, 256, 512)
FAR = {"first_byte": 0.03, "connect": 0.01, "connection_rate": "90MB", "link_rate": "1250MB"}


class Data(Protocol):
    name: str
    """Its folder in the bucket. Generated data is kept by this name: other data needs another."""

    def write(self, folder: Path) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Job:
    """`ours` and `peer` name, as "module:function" in `sides`, an `async (Setting, Tally)`."""

    name: str
    data: Data
    ours: str
    peer: str
    expected: Callable[[Path], list[int]]
    """The right `Tally.result()`, from the data's folder."""
    min_ratio: float | None = None
    max_megabytes: float | None = None
    max_seconds: float | None = None
    max_requests: int | None = None
    max_extra_requests: float | None = None
    """As a share of the peer's requests."""
    tls: bool = False
    store: Mapping[str, Any] | None = field(default_factory=FAR.copy)
    """The far store's options, or `None` to read from local disk."""
    faults: tuple[Mapping[str, Any], ...] = ()
    """Each holds the arguments of `FarStore.inject`."""
    windows: tuple[int, ...] = WINDOWS
    """Those to try the peer at, if it has a window."""
    gaps: tuple[int, ...] = (0,)
    """Those to try the peer at: the most unwanted bytes between two ranges that it merges."""
    picks: Callable[[], list[list[int]]] | None = None
    """The row numbers of each batch, for a job that does not read everything."""
    time_opening: bool = True
    """Otherwise the clock starts when the side calls `tally.opened()`."""
    batch: int = BATCH
    text_of: Callable[[Any], bytes] = bytes
    """What `Tally` checks of a record."""


@dataclass(frozen=True)
class Setting:
    """What a side is told."""

    prefix: str
    storage_options: dict[str, Any]
    window: int | None = None
    batch: int = BATCH
    gap: int = 0
    picks: list[list[int]] | None = None

    @property
    def folder(self):
        return BUCKET / self.prefix


class Tally:
    """Checks count and order from a sample of each batch, at too low a cost to sway the race.

    A `thorough` one checks every byte.
    """

    def __init__(self, text_of=bytes, thorough=False):
        self._text_of = text_of
        self._thorough = thorough
        self._records = self._batches = self._digest = 0

    def add(self, records):
        self._records += len(records)
        self._batches += 1
        if self._thorough:
            for record in records:
                self._digest = zlib.crc32(self._text_of(record), self._digest)
            return
        # A generated record starts with its number. Every shard has more than 64 records.
        sample = b"".join([self._text_of(record)[:12] for record in records[::64]])
        self._digest = zlib.crc32(sample + self._text_of(records[-1]), self._digest)

    def add_all(self, records, batch_size):
        records = iter(records)
        while batch := list(islice(records, batch_size)):
            self.add(batch)

    def result(self):
        return [self._records, self._batches, self._digest]
