"""Thrift's compact protocol. A struct becomes a dict by field id, and `get` checks its types."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from aioshard.errors import CorruptError

T = TypeVar("T")
Struct = dict[int, Any]
Digest = Callable[[Struct], Any]

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, SET, MAP, STRUCT = range(1, 13)
_MAX_DEPTH = 16  # The formats' own structures reach 8.
_TOO_DEEP = "damaged metadata: it is nested too deeply"
_ONE_BINARY = 1 << 4 | BINARY  # The head of such a list.


class TruncatedError(CorruptError):
    """The struct is longer than the bytes given: it has at least `needed`."""

    needed = 0


def parse(data: bytes, digests: Mapping[int, Digest] | None = None) -> tuple[Struct, int]:
    """The struct at the start of `data`, and its size.

    `digests` names lists of structs that are too long to hold, and what to keep of each.
    """
    try:
        return _struct(data, 0, 0, digests)
    except IndexError:
        raise _truncated(len(data) + 1) from None


def get(struct: Struct, field: int, kind: type[T], default: T | None = None) -> T:
    """A field, which is required unless it has a default."""
    value = struct.get(field, default)
    if type(value) is not kind:
        raise CorruptError(f"damaged metadata: field {field} is missing or has the wrong type")
    return value


def get_list(struct: Struct, field: int, kind: type[T]) -> list[T]:
    """A list field, which is empty if absent."""
    values: list[T] = get(struct, field, list, [])
    if values and type(values[0]) is not kind:  # On the wire, a list has one element type.
        raise CorruptError(f"damaged metadata: list {field} has the wrong type")
    return values


def _truncated(needed: int) -> TruncatedError:
    error = TruncatedError("damaged metadata: it runs past its end")
    error.needed = needed
    return error


def _struct(
    data: bytes, at: int, depth: int, digests: Mapping[int, Digest] | None = None
) -> tuple[Struct, int]:
    """Every page has one of some 25 values, so the common kinds are read without a call."""
    if depth > _MAX_DEPTH:
        raise CorruptError(_TOO_DEEP)
    fields: Struct = {}
    field = 0
    while head := data[at]:
        at += 1
        if head > 15:
            field += head >> 4
        else:
            field, at = _value(data, at, I16, depth)
        kind = head & 15
        if I16 <= kind <= I64:
            number = data[at]
            if number < 128:
                at += 1
            else:
                number, at = _varint(data, at)
            fields[field] = (number >> 1) ^ -(number & 1)
        elif kind == LIST and digests and field in digests:
            fields[field], at = _digested(data, at, digests[field])
        elif kind == LIST:
            fields[field], at = _list(data, at, depth + 1)
        elif kind == STRUCT:
            fields[field], at = _struct(data, at, depth + 1)
        elif kind == BINARY and (size := data[at]) < 128:
            # If this is cut short, the next field's head is missing too.
            fields[field] = data[at + 1 : (at := at + 1 + size)]
        elif kind in (TRUE, FALSE):
            fields[field] = kind == TRUE
        else:
            fields[field], at = _value(data, at, kind, depth)
    return fields, at + 1


def _digested(data: bytes, at: int, digest: Digest) -> tuple[list[Any], int]:
    count, at = _varint(data, at + 1) if data[at] >= 0xF0 else (data[at] >> 4, at + 1)
    kept = []
    for _ in range(count):
        struct, at = _struct(data, at, 1)
        kept.append(digest(struct))
    return kept, at


def _list(data: bytes, at: int, depth: int) -> tuple[list[Any], int]:
    head = data[at]
    if head == _ONE_BINARY and (size := data[at + 1]) < 128:
        return [data[at + 2 : at + 2 + size]], at + 2 + size
    count, at = _varint(data, at + 1) if head >= 0xF0 else (head >> 4, at + 1)
    return _values(data, at, (head & 15,), count, depth)


def _value(data: bytes, at: int, kind: int, depth: int) -> tuple[Any, int]:
    if I16 <= kind <= I64:
        number, at = _varint(data, at)
        return (number >> 1) ^ -(number & 1), at
    if kind == STRUCT:
        return _struct(data, at, depth + 1)
    if kind in (BINARY, DOUBLE):  # No field that we use is a double, so its bytes will do.
        size, at = _varint(data, at) if kind == BINARY else (8, at)
        if at + size > len(data):
            raise _truncated(at + size)
        return data[at : at + size], at + size
    if kind in (LIST, SET):
        return _list(data, at, depth + 1)
    if kind == MAP:
        count, at = _varint(data, at)
        if not count:
            return (), at
        pairs, at = _values(data, at + 1, (data[at] >> 4, data[at] & 15), count, depth + 1)
        return tuple(pairs), at
    if kind in (TRUE, FALSE):
        return data[at] == TRUE, at + 1
    if kind == BYTE:
        return data[at], at + 1
    raise CorruptError(f"damaged metadata: {kind} is no Thrift type")


def _values(
    data: bytes, at: int, kinds: tuple[int, ...], count: int, depth: int
) -> tuple[list[Any], int]:
    if depth > _MAX_DEPTH:
        raise CorruptError(_TOO_DEEP)
    if at + count > len(data):  # Each takes a byte or more.
        raise _truncated(at + count)
    values = []
    for _ in range(count):
        for kind in kinds:
            value, at = _value(data, at, kind, depth)
            values.append(value)
    return values, at


def _varint(data: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while (byte := data[at]) > 127:
        number |= (byte & 127) << shift
        shift += 7
        at += 1
        if shift > 63:
            raise CorruptError("damaged metadata: a number is too long")
    return number | byte << shift, at + 1
