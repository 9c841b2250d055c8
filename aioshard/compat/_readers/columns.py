"""Turns an Arrow batch into the namedtuples of NumPy columns that a batch reader gives."""

from contextlib import suppress
from importlib.util import find_spec
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from aioshard.compat._readers.predicates import needs_rows
from aioshard.compat._readers.schema import UnischemaField, row_type
from aioshard.compat._readers.transform import Transform

_UNCONVERTIBLE = (pa.ArrowException, ValueError, OverflowError)


class ColumnMaker:
    def __init__(self, predicate: Any, transform: Transform, parts: int) -> None:
        if transform.func and not find_spec("pandas"):
            raise ImportError("a batch reader gives a transform DataFrames: pip install pandas")
        self._predicate, self._transform, self._parts = predicate, transform, parts
        self._tries_data_frame = not needs_rows(predicate) and find_spec("pandas") is not None

    def __call__(self, batch: Any) -> list[Any]:
        """A namedtuple for each part that has rows left."""
        count = max(1, min(len(batch), self._parts))
        cuts = [-(-len(batch) * part // count) for part in range(count + 1)]
        parts = (self._filtered(batch[start:stop]) for start, stop in pairwise(cuts))
        made = (self._converted(part) for part in parts if len(part))
        return [columns for columns in made if all(map(len, columns))]

    def _filtered(self, batch: Any) -> Any:
        if self._predicate is None:
            return batch
        mask = self._mask(batch.select(list(self._predicate.get_fields())))
        try:
            return batch.filter(mask)
        except pa.ArrowNotImplementedError:  # Arrow can slice views of text, but not filter them.
            runs = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
            return pa.concat_batches([batch[:0], *(batch[start:stop] for start, stop in runs)])

    def _mask(self, batch: Any) -> Any:
        """The predicate's answer for each row.

        Petastorm passes a DataFrame, or for a partition column one row's values, and a predicate
        does not say which it expects. So it gets a DataFrame first, and rows once that fails.
        """
        failure = None
        if self._tries_data_frame:
            try:
                mask = self._predicate.do_include(_data_frame(batch))
                if np.shape(mask) == (len(batch),):
                    return np.asarray(mask, bool)
            except Exception as error:
                failure = error
        names = batch.schema.names
        tuples = zip(*(_objects(name, batch[name]) for name in names), strict=True)
        rows = (dict(zip(names, each, strict=True)) for each in tuples)
        try:
            answers = [bool(self._predicate.do_include(values)) for values in rows]
        except Exception as error:
            raise error from failure or error.__cause__
        self._tries_data_frame = False
        return np.array(answers, bool)

    def _converted(self, batch: Any) -> Any:
        transform = self._transform
        names = tuple(transform.schema.fields)
        typed = {n: _cast_numbers(batch[n], field) for n, field in transform.source.fields.items()}
        if transform.func is None:
            columns = [_from_arrow(name, typed[name]) for name in names]
        else:
            result = transform.apply(_data_frame(pa.table(typed), date_as_object=False))
            columns = [_from_pandas(result[name]) for name in names]
        return row_type(names)._make(
            _as_declared(_dense(column), transform.edited.get(name))
            for name, column in zip(names, columns, strict=True)
        )


def _cast_numbers(column: Any, field: UnischemaField) -> Any:
    """Cast numbers to the Unischema's type, which may be unsigned where Spark's is not."""
    is_number = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    if is_number and field.codec in (None, "ScalarCodec"):
        dtype = np.dtype(field.numpy_dtype)
        if dtype.kind in "iuf":
            return column.cast(pa.from_numpy_dtype(dtype), safe=dtype.kind != "f")
    return column


def _from_arrow(name: str, column: Any) -> Any:
    try:
        plain = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
        return plain.to_numpy(zero_copy_only=False, writable=True)
    except _UNCONVERTIBLE:
        return _objects(name, column)


def _data_frame(table: Any, **options: bool) -> Any:
    with suppress(*_UNCONVERTIBLE):
        return table.to_pandas(**options)
    import pandas as pd

    columns = {}
    for name in table.schema.names:
        try:
            columns[name] = table[name].to_pandas(**options)
        except _UNCONVERTIBLE:
            columns[name] = _objects(name, table[name])
    return pd.DataFrame(columns)


def _objects(name: str, column: Any) -> Any:
    """Python's values, as a row reader gives them."""
    try:
        return np.fromiter(column.to_pylist(), object, len(column))
    except _UNCONVERTIBLE as error:
        raise ValueError(
            f"the column {name!r}, of type {column.type}, has a value that Python cannot hold "
            f"({error}); leave it out, or read it with aioshard.AsArrow"
        ) from error


def _from_pandas(series: Any) -> Any:
    column = np.array(series.values)
    if column.dtype == object:
        column[np.asarray(series.isna())] = None  # pandas has NaN for missing text.
    return column


def _dense(column: Any) -> Any:
    """Text becomes `str_`, and equal arrays a matrix. With a null, both stay objects."""
    if column.dtype != object or not len(column):
        return column
    if all(isinstance(value, str) for value in column):
        return column.astype(np.str_)
    if all(isinstance(value, np.ndarray | list) for value in column):
        # NumPy would give a map's keys and values one type, and so turn numbers into text.
        if any(isinstance(value, list) and _has_pairs(value) for value in column):
            return column
        try:
            matrix = np.stack(list(column))
        except ValueError:  # Their lengths differ.
            return column
        flat = _dense(matrix.ravel())
        return flat.reshape(matrix.shape + flat.shape[1:])
    return column


def _has_pairs(items: list[Any]) -> bool:
    return any(
        isinstance(item, tuple) or (isinstance(item, list) and _has_pairs(item)) for item in items
    )


def _as_declared(column: Any, field: UnischemaField | None) -> Any:
    if field is None or column.dtype.kind not in "biuf":
        return column
    kind = np.dtype(field.numpy_dtype).kind
    # NaN stands for a null, which only a float can hold.
    if kind in "fc" or (kind in "biu" and not np.isnan(column).any()):
        column = column.astype(field.numpy_dtype, copy=False)
    if len(field.shape) > 1 and None not in field.shape:
        if column.size != len(column) * np.prod(field.shape):
            raise ValueError(f"{field.name!r} has the shape {column.shape[1:]}, not {field.shape}")
        return column.reshape(len(column), *field.shape)
    return column
