"""A reader's schema, and casting each shard's tables to it."""

import json
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from aioshard.errors import CorruptError, SpecError
from aioshard.formats.columnar.partitions import partitions_in
from aioshard.formats.columnar.types import normalized, widened
from aioshard.formats.columnar.unischema import Field
from aioshard.formats.selection import matching
from aioshard.shard import Shard
from aioshard.urls import redact, split_query


class Fit(NamedTuple):
    """What to read from one shard, and the values that its folders add."""

    url: str
    names: list[str]
    constants: dict[str, pa.Scalar]
    schema: pa.Schema

    def conform(self, table: pa.Table) -> pa.Table:
        if not self.constants and table.schema.equals(self.schema, check_metadata=True):
            return table
        try:
            arrays = [self._column(table, field) for field in self.schema]
            return pa.Table.from_arrays(arrays, schema=self.schema)
        except pa.ArrowException as error:
            reason = f"a column does not fit the other shards' type: {error}"
            raise CorruptError(reason, url=self.url) from error

    def _column(self, table: pa.Table, field: pa.Field) -> pa.Array | pa.ChunkedArray:
        if field.name in self.constants:
            return pa.repeat(self.constants[field.name], table.num_rows)
        column = table.column(field.name)
        if column.type == field.type:
            return column
        if pa.types.is_dictionary(field.type) and not pa.types.is_dictionary(column.type):
            column = column.cast(field.type.value_type).dictionary_encode()
        return column.cast(field.type)


class Columns:
    """The chosen columns of a `model` shard. All others must have them, with the same types."""

    def __init__(
        self,
        model: Shard,
        stored: pa.Schema,
        wanted: Sequence[str | re.Pattern[str]] | None,
        partitions: Mapping[str, type],
        unischema: Mapping[str, Field],
        *,
        maps_as_dicts: bool,
    ) -> None:
        self._model = model
        self._models: dict[str, Shard] = {}  # The shard that last widened each column's type.
        self._wanted = wanted
        self._unischema = unischema
        self._maps = "lossy" if maps_as_dicts else None
        # A Unischema knows its partition columns, even those above the folder that was opened.
        above = [name for name in _folder_values(model) if name in unischema]
        self._partitions = {
            name: partitions.get(name, str)
            for name in (*above, *partitions)
            if name not in stored.names
        }
        fields = {field.name: normalized(field) for field in stored}
        fields |= {name: pa.field(name, self._partition_type(name)) for name in self._partitions}
        for column in wanted or ():
            if not matching([column], fields):
                shown = column if isinstance(column, str) else f"like {column.pattern}"
                raise SpecError(
                    f"there is no column {shown!r}; the columns are {list(fields)}", url=model.url
                )
        self._names = self._chosen(list(fields))
        self.schema = pa.schema(
            [self._described(fields[name]) for name in self._names],
            metadata=stored.metadata if wanted is None else None,
        )
        self._make_row = _row_maker(self._names)
        self.is_heavy = any(unischema[n].is_heavy for n in self._names if n in unischema)

    def fit(self, shard: Shard, stored: pa.Schema) -> Fit:
        """Widen the schema to hold this shard's values too, or raise if they conflict."""
        own = self._chosen([*stored.names, *self._partitions])
        for name in set(own).symmetric_difference(self._names):
            where = "is here, and not in" if name in own else "is missing here, and is in"
            raise self._conflict(shard, name, where)
        counts, schema = Counter(stored.names), self.schema
        for index, name in enumerate(self._names):
            if counts[name] > 1:
                raise SpecError(f"two columns are named {name!r}; leave it out", url=shard.url)
            if counts[name] and (field := stored.field(name)) != (usual := schema.field(index)):
                if (wider := widened(usual, field)) is None:
                    raise self._conflict(shard, name, f"is {field.type} here, and {usual.type} in")
                if wider.type != usual.type:
                    self._models[name] = shard
                schema = schema.set(index, wider)
        self.schema = schema
        constants = {
            name: pa.scalar(self._partition_value(shard, name), schema.field(name).type)
            for name in self._names
            if not counts[name]
        }
        # Some column must be decoded, since only that proves the footer's count of rows.
        names = [name for name in self._names if counts[name]] or stored.names[:1]
        return Fit(shard.url, names, constants, schema)

    def to_rows(self, table: pa.Table) -> list[dict[str, Any]]:
        """A `ValueError` says that one of the rows cannot be decoded."""
        return list(map(self._make_row, *map(self._values, self._names, table.columns)))

    def _values(self, name: str, column: pa.ChunkedArray) -> list[Any]:
        try:
            values: list[Any] = column.to_pylist(maps_as_pydicts=self._maps)
            return self._unischema[name].decode(values) if name in self._unischema else values
        except SpecError:
            raise
        except (ValueError, OverflowError, TypeError, LookupError, pa.ArrowException) as error:
            raise ValueError(f"column {name!r}: {error}") from error

    def _chosen(self, names: list[str]) -> list[str]:
        return list(dict.fromkeys(names if self._wanted is None else matching(self._wanted, names)))

    def _described(self, field: pa.Field) -> pa.Field:
        if field.name not in self._unischema:
            return field
        return field.with_metadata(
            {"unischema": json.dumps(self._unischema[field.name].describe())}
        )

    def _partition_type(self, name: str) -> pa.DataType:
        if name not in self._unischema:
            return pa.int64() if self._partitions[name] is int else pa.string()
        kind = pa.scalar(self._partition_value(self._model, name)).type
        if pa.types.is_decimal(kind):
            return pa.decimal256(76, 38)
        return pa.string() if pa.types.is_null(kind) else kind

    def _partition_value(self, shard: Shard, name: str) -> object:
        if name not in self._unischema:
            text = partitions_in(shard.name).get(name)
            return None if text is None else self._partitions[name](text)
        try:
            return self._unischema[name].from_text(_folder_values(shard).get(name))
        except ValueError as error:
            reason = f"the folder's value for {name!r} does not fit the Unischema: {error}"
            raise CorruptError(reason, url=shard.url) from error

    def _conflict(self, shard: Shard, name: str, difference: str) -> CorruptError:
        other = redact(self._models.get(name, self._model).url)
        return CorruptError(
            f"the schemas conflict: the column {name!r} {difference} {other}; read the two apart, "
            "or pass the columns that they share",
            url=shard.url,
        )


def _row_maker(names: list[str]) -> Callable[..., dict[str, Any]]:
    """Compiles a dict display, twice as fast as `dict(zip())`. Names are passed as values."""
    values = ", ".join(f"v{n}" for n in range(len(names)))
    items = ", ".join(f"k{n}: v{n}" for n in range(len(names)))
    keys = {f"k{n}": name for n, name in enumerate(names)}
    maker: Callable[..., dict[str, Any]] = eval(f"lambda {values}: {{{items}}}", keys)
    return maker


def _folder_values(shard: Shard) -> dict[str, str | None]:
    return partitions_in(split_query(shard.url)[0])
