"""Protocol Buffers' wire format, as far as the payloads need it. Bad bytes raise `ValueError`."""

from collections.abc import Iterator
from struct import calcsize, unpack
from typing import Literal

_VARINT, _FIXED64, _SIZED, _GROUP, _GROUP_END, _FIXED32 = range(6)
_FIXED_SIZES = {_FIXED64: 8, _FIXED32: 4}
_LONGEST_VARINT = 10

Field = tuple[int, int, bytes]
"""The number, the wire type and the encoded value."""


def fields(message: bytes) -> list[Field]:
    """A message's fields in stored order, without groups, which none of our messages has."""
    found: list[Field] = []
    at = groups = 0
    while at < len(message):
        tag, low = _varint(message, at)
        number, kind = tag >> 3, tag & 7
        if kind == _SIZED:
            size, low = _varint(message, low)
            at = low + size
        elif kind == _VARINT:
            at = _varint(message, low)[1]
        elif kind in _FIXED_SIZES:
            at = low + _FIXED_SIZES[kind]
        elif kind == _GROUP or (kind == _GROUP_END and groups):
            groups += 1 if kind == _GROUP else -1
            at = low
            continue
        else:
            raise ValueError(f"a field has the wire type {kind}")
        if not number:
            raise ValueError("a field has the number 0")
        if not groups:
            found.append((number, kind, message[low:at]))
    if at > len(message) or groups:
        raise ValueError("a field is cut short")
    return found


def byte_strings(message: list[Field], number: int) -> list[bytes]:
    return _values(message, number, _SIZED)


def text(message: list[Field], number: int) -> str | None:
    values = byte_strings(message, number)
    return values[-1].decode() if values else None


def submessage(message: list[Field], number: int) -> list[Field]:
    """The fields of a nested message. If it comes several times, they are merged."""
    return [field for part in byte_strings(message, number) for field in fields(part)]


def entries(message: list[Field], number: int) -> Iterator[tuple[str, list[Field]]]:
    """The entries of a map from strings to messages."""
    for entry in map(fields, byte_strings(message, number)):
        yield text(entry, 1) or "", submessage(entry, 2)


def choice(message: list[Field], numbers: tuple[int, ...]) -> tuple[int | None, list[Field]]:
    """The field number and message that a `oneof` holds. A later choice replaces the others."""
    chosen, since = None, 0
    for index, (number, _, _) in enumerate(message):
        if number != chosen and number in numbers:
            chosen, since = number, index
    return chosen, [] if chosen is None else submessage(message[since:], chosen)


def floats(message: list[Field], number: int, code: Literal["f", "d"]) -> list[float]:
    width, numbers = calcsize(code), list[float]()
    for data in _values(message, number, _FIXED32 if code == "f" else _FIXED64):
        if len(data) % width:
            raise ValueError("a list of floats is cut short")
        numbers += unpack(f"<{len(data) // width}{code}", data)
    return numbers


def unsigned(message: list[Field], number: int) -> list[int]:
    numbers: list[int] = []
    for data in _values(message, number, _VARINT):
        if data.isascii():  # Every number is one byte.
            numbers += data
            continue
        at = 0
        while at < len(data):
            value, at = _varint(data, at)
            numbers.append(value)
    return numbers


def signed(message: list[Field], number: int, bits: int) -> list[int]:
    half = 1 << bits - 1
    return [n if n < half else (n + half) % (2 * half) - half for n in unsigned(message, number)]


def _values(message: list[Field], number: int, kind: int) -> list[bytes]:
    """A repeated number comes as fields of its own `kind`, or packed in sized ones, or both."""
    values = []
    for found, found_kind, value in message:
        if found == number:
            if found_kind not in (kind, _SIZED):
                raise ValueError(f"the field {number} has the wire type {found_kind}")
            values.append(value)
    return values


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """The number, and where it ends."""
    if at < len(data) and (first := data[at]) < 0x80:
        return first, at + 1
    value = shift = 0
    for byte in data[at : at + _LONGEST_VARINT]:
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return value & 0xFFFF_FFFF_FFFF_FFFF, at + shift // 7
    raise ValueError("a number has no end")
