"""Converts a filter's operands and a field's values to one type, so that they compare.

A partition's folder name is only text, so a program cannot be expected to know its column's type.
"""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np

_BOOLEANS = {"false": False, "true": True}
_CONVERSION_ERRORS = (ValueError, TypeError, ArithmeticError)


class _Zoned:
    """The kind of a datetime with a time zone, which never equals one without."""


class Operands:
    def __init__(self, field: str, operands: Iterable[Any]) -> None:
        self._field = field
        self._given = [_plain(operand) for operand in operands if operand is not None]
        self._kinds = list(dict.fromkeys(map(_kind, self._given)))
        self.are_text = set(self._kinds) <= {str}
        self._by_kind: dict[type, Collection[Any]] = {}

    def comparable_with(self, value: Any) -> list[tuple[Any, Collection[Any]]]:
        """Each interpretation of `value`, with the operands converted to the same type."""
        candidates = [value := _plain(value)]
        if isinstance(value, str):
            candidates = _converted((value, kind) for kind in self._kinds)
        pairs = [(each, found) for each in candidates if (found := self._as(_kind(each)))]
        if self._given and not pairs:
            raise ValueError(
                f"the field {self._field!r} holds {value!r}, which cannot be compared with "
                f"{self._given[0]!r}"
            )
        return pairs

    def _as(self, kind: type) -> Collection[Any]:
        if kind not in self._by_kind:
            operands: Collection[Any] = _converted((each, kind) for each in self._given)
            with suppress(TypeError):  # A list has no hash.
                operands = frozenset(operands)
            self._by_kind[kind] = operands
        return self._by_kind[kind]


def _plain(value: Any) -> Any:
    """Python's own value, with a date as its midnight. A narrow float keeps its precision."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = value.astype(f"{value.dtype.char}8[us]")
    if isinstance(value, np.generic) and not isinstance(value, np.floating):
        value = value.item()
    if isinstance(value, date) and not isinstance(value, datetime):
        return datetime.combine(value, time())
    return value


def _kind(value: Any) -> type:
    if isinstance(value, int | Decimal):
        return Decimal
    if isinstance(value, datetime):
        return datetime if value.tzinfo is None else _Zoned
    return next((kind for kind in (str, float, timedelta) if isinstance(value, kind)), type(value))


def _converted(pairs: Iterable[tuple[Any, type]]) -> list[Any]:
    """Each value converted to the kind beside it, leaving out those that cannot be."""
    found = []
    for value, kind in pairs:
        with suppress(*_CONVERSION_ERRORS):
            found.append(_convert(value, kind))
    return found


def _convert(value: Any, kind: type) -> Any:
    is_numeric = isinstance(value, str | int | float | Decimal | np.floating)
    if is_numeric and issubclass(kind, float | np.floating):
        return kind(value)
    if is_numeric and kind is Decimal:
        return _exact(value)
    if isinstance(value, str) and kind in _PARSERS:
        value = _PARSERS[kind](value)
    if _kind(value) is not kind:
        raise TypeError
    return value


def _exact(value: Any) -> Any:
    """A number as an `int` or `Decimal`. 0.1 means that decimal, not the nearest float."""
    if isinstance(value, str):
        return _BOOLEANS[value.lower()] if value.lower() in _BOOLEANS else Decimal(value)
    if isinstance(value, float | np.floating):
        return int(value) if float(value).is_integer() else Decimal(str(value))
    return value


_PARSERS: dict[type, Callable[[str], Any]] = {
    bytes: str.encode,
    datetime: datetime.fromisoformat,
    _Zoned: datetime.fromisoformat,
    time: time.fromisoformat,
    UUID: UUID,
}
