"""Turns a reader's records into Ray's blocks, which are Arrow tables.

Ray runs a lost task again and skips as many blocks as it already has. So where a block ends must
depend on the records alone, and never on timing.
"""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from ray.data.block import BlockAccessor

import aioshard
from aioshard.arguments import MIB
from aioshard.formats.columnar.batches import Converter

_BLOCK_SIZE = 8 * MIB  # It bounds the records held as Python objects. Ray merges small blocks.
_MOST_ROWS = 65_536
_GROWTH = 8  # Of the rows in a block, at most: the next records may be far larger.
_COLUMN_NAMES: dict[type, str] = {str: "text", bytes: "bytes"}  # As Ray's own readers have them.
_WITH_COLUMNS = (dict, list, tuple)


def blocks(reader: aioshard.sync.Reader[Any], *, transformed: bool) -> Iterator[pa.Table]:
    if reader.schema is not None and not transformed:
        yield from map(pa.table, reader.batches(aioshard.AsArrow()))
        return
    count, convert = 1, Converter()
    while records := _take(reader, count):
        block = _block(records, convert)
        fitting = _BLOCK_SIZE * len(records) // max(1, block.nbytes)
        count = max(1, min(fitting, count * _GROWTH, _MOST_ROWS))
        yield block


def _take(reader: aioshard.sync.Reader[Any], count: int) -> list[Any]:
    """Take `count` records, and more while all are empty, since a block needs a column."""
    records: list[Any] = []
    while more := next(reader.batches(max(count, len(records))), None):
        records += more
        if len(records) >= _MOST_ROWS or not all(map(_is_empty, more)):
            break
    return records


def _is_empty(record: object) -> bool:
    return isinstance(record, _WITH_COLUMNS) and not record


def _block(records: list[Any], convert: Converter) -> pa.Table:
    block = _converted(records, convert)
    if block is None:
        # Ray's builder is slower, but knows tensors and arbitrary objects.
        builder = BlockAccessor.for_block(pa.table({})).builder()
        for record in records:
            builder.add(_row(record))
        block = builder.build()
    # Ray loses the rows of a block that has no column.
    return block if block.num_columns else pa.table({"item": pa.nulls(len(records))})


def _converted(records: list[Any], convert: Converter) -> pa.Table | None:
    kind, *other_kinds = set(map(type, records))
    if other_kinds:
        return None
    if kind in _COLUMN_NAMES:
        return pa.table({_COLUMN_NAMES[kind]: records})
    if kind not in _WITH_COLUMNS:
        return None
    values = chain.from_iterable(map(dict.values, records) if kind is dict else records)
    if any(issubclass(each, np.ndarray) for each in set(map(type, values))):
        return None
    try:
        return pa.table(convert(records))
    except aioshard.CorruptError:
        if _is_plain(records):
            raise
        return None


def _is_plain(value: object) -> bool:
    if isinstance(value, _WITH_COLUMNS):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str | bytes | int | float | None)


def _row(record: Any) -> Mapping[str, Any]:
    """A record as a dict, with the columns that `_converted` would give it."""
    if isinstance(record, Mapping):
        return record
    if type(record) in (list, tuple):
        return {f"f{place}": value for place, value in enumerate(record)}
    return {_COLUMN_NAMES.get(type(record), "item"): record}
