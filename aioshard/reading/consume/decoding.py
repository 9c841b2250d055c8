"""Decoding a range of a block's frames in some view, and saying where an error lies."""

import logging
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from aioshard.batching import View
from aioshard.errors import CorruptError
from aioshard.formats.frames import Damaged, Frames, reason_of
from aioshard.reading.blocks import ArrowBlock, Block
from aioshard.reading.consume.arrow_rows import ArrowRows
from aioshard.reading.consume.columns import ColumnCheck
from aioshard.reading.options import OnError
from aioshard.reading.records import Failure, Functions, Outcome
from aioshard.shard import Position
from aioshard.urls import redact

if TYPE_CHECKING:
    from aioshard.formats.columnar.parsed import ArrowDecoder

_log = logging.getLogger("aioshard")

Decoded = tuple[list[Any], Sequence[int], BaseException | None]
"""Records, the index in the block of each one's frame, and the fault that came after them."""


class Skipper:
    """Passes over corrupt records: the one place that counts, logs and reports them."""

    def __init__(self, on_error: OnError) -> None:
        self._report = on_error if callable(on_error) else None
        self.count = 0

    def __call__(self, error: CorruptError) -> None:
        if self._report is not None:
            self._report(error)
        self.count += 1
        _log.warning("skipped: %s", error)


class Decoder:
    """Decodes a range of a block's frames. It stops at a fault, and returns it with the rest."""

    def __init__(
        self,
        functions: Functions,
        positions: bool,
        skip: Callable[[CorruptError], None] | None,
        column_check: ColumnCheck,
        arrow_decoder: "Callable[[], ArrowDecoder] | None",
    ) -> None:
        self._arrow_decoder = arrow_decoder
        self._reported = (0, 0)
        """The block and frame up to which skips were reported, if a change of view repeats some."""
        self._column_check = column_check
        self._functions = functions
        self._positions = positions
        self._skip = skip
        self.calls_user = functions.where is not None or functions.transform is not None
        self.skipped = 0
        """How many records `transform` has answered with `SKIP`."""

    @property
    def drops_records(self) -> bool:
        return self._functions.where is not None or self._skip is not None or self.skipped > 0

    def __call__(
        self, block: Block, low: int, high: int, view: View, outcome: Outcome | None = None
    ) -> Decoded:
        """`outcome` is that of these frames, if a worker has decoded them."""
        if view == "arrow" and self._arrow_decoder is not None:
            return self._to_arrow(block, low, high, self._arrow_decoder())
        if view not in ("records", "arrow"):
            outcome = _payloads(block, low, high, view)
        elif view == "arrow" and self._functions.where is None:
            outcome = Outcome(kept=range(high - low))
        elif outcome is None:
            outcome = self._functions.apply(block.encoded(low, high))
        self._column_check.look_at(block, low, high)
        count, fault = self._report(block, low, outcome)
        records, kept = outcome.records, _shifted(outcome.kept[:count], low)
        if view == "arrow":
            assert isinstance(block, ArrowBlock)
            try:
                table = block.table(low, high, outcome.kept[:count])
            except CorruptError as error:
                return [], (), error
            records = cast(list[Any], ArrowRows(table, high == block.row_group_end(low)))
        elif count < len(records):
            records = records[:count]
        if self._positions and view == "records":
            records = list(zip(map(block.position, kept), records, strict=True))
        return records, kept, fault

    def _to_arrow(self, block: Block, low: int, high: int, decoder: "ArrowDecoder") -> Decoded:
        """A row format's frames as Arrow. Whatever does not parse at once is decoded as records."""
        table = None
        if block.parsed_table is not None:
            table = block.parsed_rows(low, high)
        elif block.decode is not None:
            frames = Frames(block.frames(low, high), (), 0, decode=block.decode)
            table = decoder.parse(frames) if block.parsing is None else None
            table = decoder.convert(frames) if table is None else table
        kept: Sequence[int] = range(low, high)
        if table is not None and (filter := self._functions.filter) is not None:
            table, rows = decoder.matching(table, filter)
            kept = _shifted(rows, low)
        if table is None:
            records, kept, fault = self(block, low, high, "records")
            return cast(list[Any], ArrowRows(decoder.of_records(records), False)), kept, fault

        def decode(start: int, stop: int) -> list[Any]:
            if start == stop:
                return []
            records, _, fault = self(block, kept[start], kept[stop - 1] + 1, "records")
            if fault is not None or len(records) < stop - start:
                raise fault or TypeError("decode_arrow gave a row for a corrupt frame")
            return records

        self._column_check.look_at(block, low, high)
        return cast(list[Any], ArrowRows(decoder.of_table(table, decode), False)), kept, None

    def _report(self, block: Block, low: int, outcome: Outcome) -> tuple[int, BaseException | None]:
        """Skip the corrupt frames. Gives how many records come before the fault, and the fault."""
        failure = outcome.failure
        for index, cause in outcome.corrupt:
            if failure is not None and index > failure.frame:
                break
            try:
                error = _corrupt(block, low + index, cause or self._cause(block, low + index))
                if self._skip is None:
                    raise error
                if self._arrow_decoder is None or (block.sequence, low + index) >= self._reported:
                    self._skip(error)
                    self._reported = (block.sequence, low + index + 1)
            except Exception as raised:
                failure = Failure(index, raised)
                break
        self.skipped += outcome.skipped
        if failure is None:
            return len(outcome.kept), None
        fault = failure.error
        if isinstance(fault, StopIteration | StopAsyncIteration):
            # Raised as it is, it would look like the end of the data.
            fault = RuntimeError(f"a function raised {type(fault).__name__}")
            fault.__cause__ = failure.error
        if failure.function:
            note_place(fault, failure.function, block.position(low + failure.frame), failure.key)
        return bisect_left(outcome.kept, failure.frame), fault

    def _cause(self, block: Block, index: int) -> ValueError:
        """Why a worker process could not decode this frame. Exceptions do not all pickle."""
        only_decoding = replace(self._functions, where=None, transform=None)
        corrupt = only_decoding.apply(block.encoded(index, index + 1)).corrupt
        return (corrupt and corrupt[0][1]) or ValueError("a worker could not decode it")


def note_place(error: BaseException, what: str, at: Position, key: object) -> None:
    """Add a note that says at which record `what` raised this."""
    details = {"key": key, "record number": at.number, "offset": at.offset}
    place = ", ".join(f"{name} {value!r}" for name, value in details.items() if value is not None)
    note = f"in {what}, at {redact(at.shard.url)}, {place}"
    if note not in getattr(error, "__notes__", ()):
        error.add_note(note)


def no_payloads() -> ValueError:
    return ValueError(
        "a columnar file stores no record by itself, so it has no payloads; use AsArrow"
    )


def _shifted(indexes: Sequence[int], low: int) -> Sequence[int]:
    if isinstance(indexes, range):
        return range(low + indexes.start, low + indexes.stop)
    return [low + index for index in indexes] if low else indexes


def _payloads(block: Block, low: int, high: int, view: View) -> Outcome:
    if isinstance(block, ArrowBlock):
        raise no_payloads()
    kept: list[int] = []
    outcome = Outcome(kept=kept)
    for index, frame in enumerate(block.frames(low, high)):
        try:
            if isinstance(frame, Damaged):
                raise frame.error
            outcome.records.append(block.undecoded(low + index, view))
            kept.append(index)
        except ValueError as cause:
            outcome.corrupt.append((index, cause))
        except Exception as error:
            outcome.failure = Failure(index, error)
            break
    return outcome


def _corrupt(block: Block, index: int, cause: ValueError) -> CorruptError:
    [frame] = block.frames(index, index + 1)
    if isinstance(frame, Damaged):
        return frame.error
    if isinstance(cause, CorruptError) and cause.url is not None:
        return cause
    at = block.position(index)
    which = "" if at.number is None else f"record {at.number + 1}: "
    error = CorruptError(which + reason_of(cause), url=at.shard.url, offset=at.offset)
    error.__cause__ = cause
    return error
