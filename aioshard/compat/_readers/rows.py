"""Turns a record into the namedtuple that a row reader gives."""

from collections.abc import Callable
from typing import Any

import numpy as np

from aioshard.compat._readers.schema import row_type
from aioshard.compat._readers.transform import Transform

Record = dict[str, Any]


def row_filter(predicate: Any) -> Callable[[Record], Any]:
    names = list(predicate.get_fields())
    return lambda record: predicate.do_include({name: record[name] for name in names})


def row_maker(transform: Transform, *, is_decoded: bool) -> Callable[[Record], Any]:
    """A function from record to row. Without a Unischema, it casts numbers to NumPy's types."""
    source, names = transform.source.fields, tuple(transform.schema.fields)
    make = row_type(names)._make
    numbers = {
        name: field.numpy_dtype
        for name, field in source.items()
        if not is_decoded and issubclass(field.numpy_dtype, np.number | np.bool_)
    }

    def make_row(record: Record) -> Any:
        # A copy, without the columns that only the predicate needs.
        row = {name: record[name] for name in source}
        for name, dtype in numbers.items():
            row[name] = _cast(row[name], dtype)
        return make(map(transform.apply(row).__getitem__, names))

    return make_row


def _cast(value: Any, dtype: Any) -> Any:
    if not isinstance(value, list):
        return None if value is None else dtype(value)
    if any(item is None or isinstance(item, list) for item in value):
        return [_cast(item, dtype) for item in value]
    return np.array(value, dtype)
