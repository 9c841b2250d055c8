"""From a block's frames to the caller's records: decode, choose columns, filter, transform."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, cast

from aioshard.batching import View
from aioshard.errors import CorruptError, SpecError
from aioshard.formats.frames import Damaged, reason_of
from aioshard.reading.blocks import ArrowBlock, Block
from aioshard.reading.consume.arrow_rows import ArrowRows
from aioshard.reading.consume.columns import Choose
from aioshard.reading.options import OnError, Settings

_log = logging.getLogger("aioshard")

Decoded = tuple[list[Any], Sequence[int], BaseException | None]
"""Records, the index of each one's frame, and the fault that came after them."""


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
        settings: Settings,
        choose: Choose | None,
        skip: Callable[[CorruptError], None] | None,
    ) -> None:
        self._where = settings.where
        self._transform = settings.transform
        self._positions = settings.positions
        self._choose = choose
        self._skip = skip
        self.calls_user = self._where is not None or self._transform is not None
        self.drops_records = self._where is not None or skip is not None

    def __call__(self, block: Block, low: int, high: int, view: View) -> Decoded:
        if view == "arrow":
            assert isinstance(block, ArrowBlock)
            return self._as_arrow(block, low, high)
        if view != "records":
            if isinstance(block, ArrowBlock):
                raise no_payloads()
            return self._one_by_one(block, low, high, lambda index, _: block.undecoded(index, view))
        records, kept, fault = self._decode(block, low, high)
        if self.calls_user:
            records, kept, fault = self._apply(records, kept, fault)
        if self._positions:
            records = list(zip(map(block.position, kept), records, strict=True))
        if isinstance(fault, StopIteration | StopAsyncIteration):
            # Raised as it is, it would look like the end of the data.
            cause, fault = fault, RuntimeError(f"a function raised {type(fault).__name__}")
            fault.__cause__ = cause
        return records, kept, fault

    def _as_arrow(self, block: ArrowBlock, low: int, high: int) -> Decoded:
        kept: Sequence[int] = range(low, high)
        table, fault = block.table.slice(low, high - low), None
        if self._where is not None:
            _, kept, fault = self(block, low, high, "records")
            table = table.take([index - low for index in kept]) if kept else table.slice(0, 0)
        return cast(list[Any], ArrowRows(table, high == block.row_group_end(low))), kept, fault

    def _decode(self, block: Block, low: int, high: int) -> Decoded:
        if block.decode is not None:
            try:
                records = block.decode(block.frames(low, high))
                if self._choose is not None:
                    records = list(map(self._choose, records))
            except Exception:  # Going one by one finds the frame that is at fault.
                pass
            else:
                return records, range(low, high), None

        def decode(index: int, frame: Any) -> Any:
            [record] = block.decoder(index)([frame])
            return record if self._choose is None else self._choose(record)

        return self._one_by_one(block, low, high, decode)

    def _one_by_one(
        self, block: Block, low: int, high: int, make: Callable[[int, Any], Any]
    ) -> Decoded:
        records, kept = [], []
        try:
            for index, frame in enumerate(block.frames(low, high), low):
                try:
                    if isinstance(frame, Damaged):
                        raise frame.error
                    records.append(make(index, frame))
                    kept.append(index)
                except ValueError as cause:
                    self._raise_or_skip(block, index, frame, cause)
        except Exception as fault:
            return records, kept, fault
        return records, kept, None

    def _raise_or_skip(self, block: Block, index: int, frame: object, cause: ValueError) -> None:
        if isinstance(cause, SpecError):  # Such as a missing extra, which must never be skipped.
            raise cause
        if isinstance(frame, Damaged):
            error = frame.error
        elif isinstance(cause, CorruptError) and cause.url is not None:
            error = cause
        else:
            at = block.position(index)
            which = "" if at.number is None else f"record {at.number + 1}: "
            error = CorruptError(which + reason_of(cause), url=at.shard.url, offset=at.offset)
            error.__cause__ = cause
        if self._skip is None:
            raise error
        self._skip(error)

    def _apply(
        self, decoded: list[Any], indices: Sequence[int], fault: BaseException | None
    ) -> Decoded:
        where, transform = self._where, self._transform
        records, kept = [], []
        try:
            for index, record in zip(indices, decoded, strict=True):
                if where is None or where(record):
                    records.append(record if transform is None else transform(record))
                    kept.append(index)
        except Exception as error:
            fault = error
        return records, kept, fault


def no_payloads() -> ValueError:
    return ValueError(
        "a columnar file stores no record by itself, so it has no payloads; use AsArrow"
    )
