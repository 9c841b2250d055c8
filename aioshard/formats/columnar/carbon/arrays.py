"""Between NumPy and Arrow. `pyarrow.array` is avoided: it is slower, and imports pandas."""

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from aioshard.errors import CorruptError

Values: TypeAlias = npt.NDArray[Any]
Mask: TypeAlias = npt.NDArray[np.bool_]

_DAYS = range(-719_162, 2_932_897)  # The years 1 to 9999, which Python's dates can hold.
_DAY = 86_400_000


def bitmap(bits: Mask) -> pa.Buffer:
    return pa.py_buffer(np.packbits(bits, bitorder="little"))


def validity(nulls: Mask | None) -> pa.Buffer | None:
    return bitmap(~nulls) if nulls is not None and nulls.any() else None


def nulls_of(array: pa.Array) -> Mask:
    if not array.null_count:
        return np.zeros(len(array), np.bool_)
    bits = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8), bitorder="little")
    nulls: Mask = bits[array.offset : array.offset + len(array)] == 0
    return nulls


def fixed(kind: pa.DataType, values: Values, nulls: Mask | None = None) -> pa.Array:
    """An array over `values`, which are contiguous and have the width of `kind`."""
    data = bitmap(values) if pa.types.is_boolean(kind) else pa.py_buffer(values)
    return pa.Array.from_buffers(kind, len(values), [validity(nulls), data])


def take(array: pa.Array, positions: Values, nulls: Mask | None = None) -> pa.Array:
    return array.take(fixed(pa.int64(), np.ascontiguousarray(positions, np.int64), nulls))


def checked(array: pa.Array, reason: str) -> pa.Array:
    try:
        array.validate(full=True)
    except pa.ArrowInvalid:
        raise CorruptError(reason) from None  # Arrow's message may quote the data.
    return array


def decimals(kind: pa.DataType, values: Values, nulls: Mask | None) -> pa.Array:
    return checked(fixed(kind, values, nulls), f"a value has too many digits for {kind}")


def dates_or_timestamps(kind: pa.DataType, values: Values, nulls: Mask | None) -> pa.Array:
    """Dates from days, or timestamps from milliseconds."""
    is_date = pa.types.is_date(kind)
    unit = 1 if is_date else _DAY
    present = values if nulls is None else values[~nulls]
    if len(present) and not (
        int(present.min()) // unit in _DAYS and int(present.max()) // unit in _DAYS
    ):
        raise CorruptError("a date or timestamp is outside the years 1 to 9999")
    return fixed(kind, values.astype(np.int32) if is_date else values, nulls)


def three_byte_integers(data: npt.NDArray[np.uint8], signed: bool) -> Values:
    """Each is read as four big-endian bytes, of which the last is shifted out."""
    padded = np.empty(len(data) + 4, np.uint8)
    padded[: len(data)] = data
    wide: Values = np.ndarray(len(data) // 3, ">i4" if signed else ">u4", padded, strides=(3,))
    values = wide.astype(np.int32 if signed else np.uint32)
    values >>= 8
    return values
