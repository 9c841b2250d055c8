"""Pages of numbers, booleans and timestamps, and of top-level decimals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from aioshard.errors import CorruptError
from aioshard.formats.columnar.carbon import arrays
from aioshard.formats.columnar.carbon.arrays import Mask, Values
from aioshard.formats.columnar.carbon.descriptors import (
    DECIMAL,
    FLOAT,
    THREE_BYTES,
    Descriptor,
    parse_descriptor,
)
from aioshard.formats.columnar.carbon.errors import unsupported
from aioshard.formats.columnar.carbon.pages import (
    DELTA_FLOATING,
    DELTA_INTEGRAL,
    DIRECT,
    FLOATING,
    INTEGRAL,
    Page,
)
from aioshard.formats.columnar.carbon.schema import Column

_STORAGE: dict[int, np.dtype[Any]] = {
    storage: np.dtype(code)
    for storage, code in {
        14: "i1",
        3: "i1",
        4: "<i2",
        5: "<i4",
        7: "<i8",
        6: "<f4",
        8: "<f8",
    }.items()
}
_MAX_PLACES = 22  # Higher powers of ten are not exact in a double.


def decode_numbers(
    column: Column, pages: Sequence[Page], counts: Sequence[int], nested: bool = False
) -> pa.Array:
    """One array for all the pages, which saves joining them afterwards. There is at least one."""
    kind, total = column.type, sum(counts)
    values: Values | None = None
    nulls: Mask | None = None
    start = 0
    for page, count in zip(pages, counts, strict=True):
        if page.descriptor is None:
            role = "sort columns from before 1.5" if column.is_dimension else "measures from 2017"
            raise unsupported(f"numbers in byte pages ({role})")
        descriptor = parse_descriptor(page.descriptor)
        stored = page.in_row_order(_stored(kind, page, descriptor, count, nested), count)
        if values is None:  # Allocated only once a page has confirmed a nested count.
            values = _allocate(kind, total)
        _convert(stored, page.encoders[0], descriptor, values[start : start + count])
        if (page_nulls := page.nulls(count)) is not None:
            nulls = np.zeros(total, np.bool_) if nulls is None else nulls
            nulls[start : start + count] = page_nulls
        start += count
    assert values is not None
    if pa.types.is_decimal(kind):
        return arrays.decimals(kind, values, nulls)
    if pa.types.is_timestamp(kind):
        return arrays.dates_or_timestamps(kind, values, nulls)
    return arrays.fixed(kind, values, nulls)


def _allocate(kind: pa.DataType, count: int) -> Values:
    """From Arrow's pool, which reuses memory where NumPy would fault in new pages."""
    if pa.types.is_boolean(kind):
        return np.empty(count, np.bool_)
    memory = pa.allocate_buffer(count * kind.byte_width)
    if pa.types.is_decimal(kind):
        return np.frombuffer(memory, np.int64).reshape(count, 2)  # The low half, then the high.
    return np.frombuffer(memory, f"{'f' if pa.types.is_floating(kind) else 'i'}{kind.byte_width}")


def _stored(
    kind: pa.DataType, page: Page, descriptor: Descriptor, count: int, nested: bool
) -> Values:
    count = page.stored_count(count)
    if (dtype := _STORAGE.get(descriptor.storage)) is not None:
        return page.entries(count, dtype.itemsize, nested).view(dtype)
    if descriptor.storage == THREE_BYTES:
        return arrays.three_byte_integers(page.entries(count, 3, nested), signed=True)
    if descriptor.storage == DECIMAL and pa.types.is_decimal(kind):
        width = (10**kind.precision - 1).bit_length() // 8 + 1
        digits = page.entries(count, width).reshape(count, width)
        wide = np.empty((count, 16), np.uint8)
        wide[:, :width] = digits[:, ::-1]
        wide[:, width:] = (digits[:, :1] >> 7) * 255
        return wide.view("<i8")
    raise CorruptError(f"storage type {descriptor.storage} cannot hold {kind}")


def _convert(stored: Values, encoder: int, descriptor: Descriptor, out: Values) -> None:
    """Integers wrap as they do in Java, since the slots of nulls may hold anything."""
    is_integer = stored.dtype.kind == "i" and stored.ndim == 1
    is_scaled = encoder in (FLOATING, DELTA_FLOATING)
    if (not is_integer and encoder not in (DIRECT, INTEGRAL)) or (
        (is_scaled or stored.dtype.kind == "f") and out.dtype.kind != "f"
    ):
        raise CorruptError("a page's encoder and storage do not fit its column's type")
    if is_scaled:
        if not 0 <= descriptor.places <= _MAX_PLACES:
            raise CorruptError(f"a page claims {descriptor.places} decimal places")
        factor = 10.0**descriptor.places
        if encoder == DELTA_FLOATING:
            # The writer multiplies in the column's own precision, and truncates.
            precision = np.float32 if descriptor.logical_type == FLOAT else np.float64
            stored = _below(float(precision(factor) * precision(descriptor.maximum())), stored)
        np.divide(stored, factor, out=out, dtype=np.float64, casting="same_kind")
        return
    if encoder == DELTA_INTEGRAL:
        stored = _below(descriptor.maximum(), stored)
    if out.ndim > stored.ndim:
        out[:, 0] = stored
        out[:, 1] = out[:, 0] >> 63
    else:
        np.copyto(out, stored, casting="unsafe")


def _below(maximum: float, deltas: Values) -> Values:
    if not -(2**63) <= maximum < 2**63:
        raise CorruptError("the maximum of a page of deltas is out of range")
    values = deltas.astype(np.int64)
    np.subtract(np.int64(int(maximum)), values, out=values)
    return values
