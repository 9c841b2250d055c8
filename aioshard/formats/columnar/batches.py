"""Making one Arrow batch, of tables or of records."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain, zip_longest
from typing import Any

import pyarrow as pa

from aioshard.errors import CorruptError, LimitError


def concatenated(tables: list[pa.Table]) -> pa.Table:
    """The tables as one. A column of only nulls takes the type that it has in another."""
    return tables[0] if len(tables) == 1 else pa.concat_tables(tables, promote_options="permissive")


def joined(tables: list[pa.Table]) -> pa.RecordBatch:
    batch, *more = concatenated(tables).combine_chunks().to_batches()
    if more:
        raise LimitError("a column of one Arrow batch holds at most 2 GiB; ask for fewer rows")
    return batch


class Converter:
    """Later batches keep the columns and types of earlier ones, and may add to them.

    `stored` are the schemas of columnar files that some of the records came from, unchanged.
    """

    def __init__(self, stored: Iterable[pa.Schema] = ()) -> None:
        self._schema = pa.schema([])
        self._known: dict[str, pa.DataType | None] = {}
        for field in chain.from_iterable(stored):
            is_decoded = b"unischema" in (field.metadata or {})
            if self._known.setdefault(field.name, field.type) != field.type or is_decoded:
                self._known[field.name] = None

    def __call__(self, records: list[Any]) -> pa.RecordBatch:
        columns = _columns_of(records)
        try:
            arrays = {name: self._array(name, values) for name, values in columns.items()}
            found = pa.schema([(name, array.type) for name, array in arrays.items()])
            self._schema = pa.unify_schemas([self._schema, found], promote_options="permissive")
            for name, kind in zip(self._schema.names, self._schema.types, strict=True):
                if name not in arrays or arrays[name].type != kind:
                    arrays[name] = pa.array(columns.get(name) or [None] * len(records), kind)
        except (pa.ArrowException, OverflowError, TypeError, UnicodeError) as error:
            raise CorruptError(
                f"the records do not fit one Arrow schema: {error}; choose columns, or mend the "
                "records with transform"
            ) from error
        if not arrays:
            return pa.RecordBatch.from_struct_array(pa.array([{}] * len(records), pa.struct([])))
        return pa.record_batch([arrays[name] for name in self._schema.names], self._schema)

    def _array(self, name: str, values: Sequence[Any]) -> pa.Array:
        kinds = set(map(type, values)) - {type(None)}
        # pyarrow would make numbers of the one, and bytes of the other.
        if (bool in kinds and kinds & {int, float}) or kinds >= {str, bytes}:
            raise TypeError(f"the column {name!r} mixes {_named(kinds)}")
        if (known := self._known.get(name)) is not None:
            with suppress(pa.ArrowException, OverflowError):
                # A record from elsewhere may share the name, and not fit.
                array = pa.array(values, known)
                if not _is_number(known) or repr(array.to_pylist()) == repr(list(values)):
                    return array
        return pa.array(values)


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _columns_of(records: list[Any]) -> dict[str, Sequence[Any]]:
    kinds = set(map(type, records))
    if all(issubclass(kind, Mapping) for kind in kinds):
        names = dict.fromkeys(chain.from_iterable(records))
        return {name: [record.get(name) for record in records] for name in names}
    if all(issubclass(kind, list | tuple) for kind in kinds):
        return {f"f{place}": values for place, values in enumerate(zip_longest(*records))}
    raise ValueError(f"AsArrow needs records that are all dicts or all lists, not {_named(kinds)}")


def _named(kinds: set[type]) -> str:
    return " and ".join(sorted(kind.__name__ for kind in kinds))
