"""`filters`, which here may have operands of another type than their column's."""

import operator
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa

from aioshard.compat._readers.operands import Operands
from aioshard.compat._readers.predicates import PredicateBase, Values, in_reduce
from aioshard.formats.columnar.values import family_of, plain_type

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_MEMBERSHIPS = ("in", "not in")


class _Comparison(PredicateBase):
    _needs_rows = True

    def __init__(self, term: Any) -> None:
        match term:
            case [str(name), str(sign), operand] if sign in _MEMBERSHIPS:
                if isinstance(operand, str | bytes) or not isinstance(operand, Iterable):
                    raise ValueError(f"the filter {term!r} needs a list or a set of values")
                operands = operand
            case [str(name), str(sign), operand] if sign in _OPERATORS and operand is not None:
                operands = [operand]
            case _:
                raise ValueError(f"a filter must be like ('day', '>=', 3), not {term!r}")
        self._field, self._sign, self._operands = name, sign, Operands(name, operands)

    def get_fields(self) -> set[str]:
        return {self._field}

    def native(self, kind: pa.DataType) -> tuple[str, str, Any] | None:
        """The term for `aioshard.open`, unless the column's own values must be converted."""
        example = _example(plain_type(kind))
        if example is None or (isinstance(example, str) and not self._operands.are_text):
            return None
        try:
            pairs = self._operands.comparable_with(example)
        except ValueError:
            return None
        values = list(pairs[0][1]) if pairs else []
        if self._sign not in _MEMBERSHIPS:
            return self._field, self._sign, values[0]
        # pyarrow's sets match NaN and null, and tell 0.0 from -0.0.
        values = [value for value in values if value == value]
        values += [0.0, -0.0] * (isinstance(example, float) and 0 in values)
        return self._field, self._sign, values + [None] * (self._sign == "not in")

    def do_include(self, values: Values) -> bool:
        if (value := values[self._field]) is None:
            return False
        pairs = self._operands.comparable_with(value)
        if self._sign in _MEMBERSHIPS:
            return any(each in choices for each, choices in pairs) == (self._sign == "in")
        ((value, (operand,)),) = pairs
        if value != value or operand != operand:  # A Decimal refuses to be ordered against NaN.
            return self._sign == "!="
        return bool(_OPERATORS[self._sign](value, operand))


def _example(kind: pa.DataType) -> object:
    """A value that is like those of this type, if pyarrow compares them as Python does."""
    if pa.types.is_floating(kind):
        return 0.0 if pa.types.is_float64(kind) else None
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return ""
    examples = {"number": 0, "date": datetime.min, "instant": datetime.min.replace(tzinfo=UTC)}
    return examples.get(family_of(kind) or "")


class Filters(in_reduce):
    """pyarrow's `filters`: a list of terms that must all hold, or a choice of such lists."""

    def __init__(self, filters: Any) -> None:
        self._choices = _choices(filters)
        super().__init__([in_reduce(terms, all) for terms in self._choices], any)

    def native(self, schema: pa.Schema) -> list[list[Any]] | None:
        """The same for `aioshard.open`, or `None` if each row must be tested here."""
        choices = [
            [term.native(schema.field(*term.get_fields()).type) for term in terms]
            for terms in self._choices
        ]
        return choices if all(map(all, choices)) else None


def _choices(filters: Any) -> list[list[_Comparison]]:
    match filters:
        case [[str(), *_], *_]:
            return [list(map(_Comparison, filters))]
        case [[_, *_], *_]:
            return [terms for each in filters for terms in _choices(each)]
    raise ValueError(f"filters must be a list of tuples, or a list of such lists, not {filters!r}")
