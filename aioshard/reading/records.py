"""From frames to records: decode, select columns, filter and transform.

This is all the work that a reader does for each record. It knows nothing of blocks or states, so it
can run in the caller's call, on a thread or in another process.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from aioshard.errors import SpecError
from aioshard.formats.frames import Damaged, Decode
from aioshard.shard import SKIP

if TYPE_CHECKING:
    from aioshard.formats.columnar.filters.filter import Filter

_SAMPLE = 8  # Items of a long list whose sizes stand for all.


class Encoded(NamedTuple):
    """Frames, and the function that decodes them all or a function for each."""

    frames: list[Any]
    decode: Decode | list[Decode]


class Failure(NamedTuple):
    """An exception at the frame with this index. `function` names the user's that raised it."""

    frame: int
    error: BaseException
    function: str = ""
    key: object = None


@dataclass(slots=True)
class Outcome:
    """What became of some frames, which are counted from 0."""

    records: list[Any] = field(default_factory=list)
    kept: Sequence[int] = ()
    """The index of each record's frame."""
    corrupt: list[tuple[int, ValueError | None]] = field(default_factory=list)
    """The frames that could not be decoded, and why, if that is known."""
    skipped: int = 0
    """How many records `transform` answered with `SKIP`."""
    failure: Failure | None = None
    """What ended the work early."""


@dataclass(frozen=True, slots=True)
class Functions:
    """A reader's functions of one record."""

    where: Callable[[Any], object] | None = None
    transform: Callable[[Any], Any] | None = None
    select_columns: Callable[[Any], Any] | None = None
    skips_corrupt: bool = False
    needs_every_record: bool = False
    filter: "Filter | None" = None
    """For row formats. A columnar producer applies its own."""
    schema: Any = None
    """The types that the filter sees, if they are fixed."""

    def apply(self, encoded: Encoded) -> Outcome:
        if self.filter is None:
            outcome = self._decode(*encoded, self.select_columns)
        else:
            outcome = self._matching(self._decode(*encoded, None), self.filter)
        if self.where is not None or self.transform is not None:
            self._filter_and_transform(outcome)
        return outcome

    def _matching(self, decoded: Outcome, filter: "Filter") -> Outcome:
        """Columns are selected afterwards, since the filter may use others."""
        mask, errors = filter.test_records(decoded.records, self.schema)
        select, kept = self.select_columns, list[int]()
        outcome = Outcome(kept=kept, corrupt=decoded.corrupt, failure=decoded.failure)
        mask[list(errors)] = True
        for row in mask.nonzero()[0].tolist():
            try:
                if row in errors:
                    raise errors[row]
                record = decoded.records[row]
                outcome.records.append(record if select is None else select(record))
                kept.append(decoded.kept[row])
            except ValueError as error:
                outcome.corrupt.append((decoded.kept[row], error))
                if not self.skips_corrupt:
                    break
        outcome.corrupt.sort(key=lambda each: each[0])
        return outcome

    def _decode(
        self, frames: list[Any], decode: Decode | list[Decode], select: Callable[[Any], Any] | None
    ) -> Outcome:
        if not isinstance(decode, list):
            try:
                records = decode(frames)
                records = records if select is None else list(map(select, records))
                return Outcome(records, range(len(frames)))
            except Exception:  # Going one by one finds the frame that is at fault.
                decode = [decode] * len(frames)
        kept: list[int] = []
        outcome = Outcome(kept=kept)
        for index, frame in enumerate(frames):
            try:
                if isinstance(frame, Damaged):
                    raise frame.error
                [record] = decode[index]([frame])
                outcome.records.append(record if select is None else select(record))
                kept.append(index)
            except Exception as error:
                # A `SpecError`, such as for a missing extra, must never be skipped.
                if not isinstance(error, ValueError) or isinstance(error, SpecError):
                    outcome.failure = Failure(index, error)
                    break
                outcome.corrupt.append((index, error))
                if not self.skips_corrupt:
                    break
        return outcome

    def _filter_and_transform(self, outcome: Outcome) -> None:
        where, transform = self.where, self.transform
        records, kept = [], []
        for index, record in zip(outcome.kept, outcome.records, strict=True):
            function = "where"
            try:
                if where is None or where(record):
                    function = "transform"
                    result = record if transform is None else transform(record)
                    if result is not SKIP:
                        records.append(result)
                        kept.append(index)
                    elif self.needs_every_record:
                        raise ValueError("even needs every record, so transform cannot return SKIP")
                    else:
                        outcome.skipped += 1
            except Exception as error:
                outcome.failure = Failure(index, error, function, key_of(record))
                break
        outcome.records, outcome.kept = records, kept


def key_of(record: object) -> object:
    """A tar sample's key, or `None`."""
    return record.get("__key__") if isinstance(record, dict) else None


def estimate_size(value: Any, depth: int = 4) -> int:
    """Roughly how many bytes of memory a record, or a list of them, takes."""
    if isinstance(value, bytes | str | int | float) or not depth:
        return sys.getsizeof(value)
    if isinstance(value, list | tuple):
        sample = value[:: len(value) // _SAMPLE or 1]
        sizes = sum([estimate_size(item, depth - 1) for item in sample])
        return sys.getsizeof(value) + sizes * len(value) // (len(sample) or 1)
    if isinstance(value, Mapping):
        return sys.getsizeof(value) + sum([estimate_size(v, depth - 1) for v in value.values()])
    kind = type(value)
    if hasattr(kind, "nbytes") and isinstance(size := value.nbytes, int):  # Arrays and tensors.
        return size
    if hasattr(kind, "getbands"):  # Pillow's images.
        return int(4 * value.width * value.height)
    if is_dataclass(kind):
        return estimate_size([getattr(value, each.name, None) for each in fields(kind)], depth)
    return sys.getsizeof(value) + estimate_size(getattr(value, "__dict__", 0), depth - 1)
