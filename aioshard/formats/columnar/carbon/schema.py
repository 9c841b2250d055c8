"""The columns that a file's header lists."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from aioshard.errors import CorruptError
from aioshard.formats.columnar.carbon.errors import unsupported
from aioshard.formats.columnar.carbon.pages import DICTIONARY, GLOBAL_DICTIONARY
from aioshard.formats.columnar.thrift import Struct, get, get_list

_DECIMAL, _DATE, _ARRAY, _STRUCT, _MAP = 5, 7, 20, 21, 23
_SCALARS = {
    0: pa.string(),
    1: pa.int16(),
    2: pa.int32(),
    3: pa.int64(),
    4: pa.float64(),
    6: pa.timestamp("ms", tz="UTC"),
    _DATE: pa.date32(),
    8: pa.bool_(),
    19: pa.binary(),  # From development builds of 1.6.0.
    22: pa.string(),
    24: pa.float32(),
    25: pa.int8(),
    26: pa.binary(),
}
_MAX_DEPTH = 50


class Column(NamedTuple):
    name: str
    type: pa.DataType
    chunks: range
    """The numbers of its own chunk and of those of its descendants, which follow it."""
    children: Sequence["Column"]
    is_dimension: bool


def parse_columns(header: Struct) -> tuple[dict[str, Column], int]:
    """The visible top-level columns in the user's order, and how many chunks a blocklet has."""
    entries = get_list(header, 2, dict)
    remaining = enumerate(entries)
    found = []
    for chunk, entry in remaining:
        hidden = get(entry, 14, bool, False)
        column = _column(chunk, entry, remaining, 0)
        if not hidden:
            found.append((get(entry, 16, int, 0), column))
    columns = [column for _, column in sorted(found, key=lambda pair: pair[0])]
    if not columns:
        raise CorruptError("the header lists no columns")
    _check_distinct([column.name for column in columns])
    return {column.name: column for column in columns}, len(entries)


def _column(
    chunk: int, entry: Struct, remaining: Iterator[tuple[int, Struct]], depth: int
) -> Column:
    if depth > _MAX_DEPTH:
        raise unsupported(f"columns nested more than {_MAX_DEPTH} deep")
    try:
        name = get(entry, 2, bytes).decode()
    except UnicodeDecodeError:
        raise CorruptError("a column's name is not UTF-8") from None
    kind = get(entry, 1, int)
    children = []
    if kind in (_ARRAY, _STRUCT, _MAP):
        for _ in range(get(entry, 10, int)):
            if (child := next(remaining, None)) is None:
                raise CorruptError(f"the header lacks members of the column {name!r}")
            children.append(_column(*child, remaining, depth + 1))
        arrow_type = _nested_type(name, kind, children)
    else:
        arrow_type = _scalar_type(name, kind, entry)
    stop = children[-1].chunks.stop if children else chunk + 1
    return Column(name, arrow_type, range(chunk, stop), children, get(entry, 6, bool))


def _scalar_type(name: str, kind: int, entry: Struct) -> pa.DataType:
    if kind != _DATE and DICTIONARY in get_list(entry, 5, int):
        raise unsupported(f"{GLOBAL_DICTIONARY}, on the column {name!r}")
    if kind == _DECIMAL:
        scale, precision = get(entry, 8, int), get(entry, 9, int)
        if not (0 <= scale <= 38 and 1 <= precision <= 38):
            raise CorruptError(f"the column {name!r} claims to be decimal({precision}, {scale})")
        return pa.decimal128(precision, scale)
    if kind not in _SCALARS:
        raise unsupported(f"column type {kind}, of the column {name!r}")
    return _SCALARS[kind]


def _nested_type(name: str, kind: int, children: Sequence[Column]) -> pa.DataType:
    if kind == _STRUCT and children:
        # Writers put all or some of the ancestors' names before a member's own.
        names = [child.name.rpartition(".")[2] for child in children]
        _check_distinct(names)
        return pa.struct(list(zip(names, (child.type for child in children), strict=True)))
    if kind == _ARRAY and len(children) == 1:
        return pa.list_(children[0].type)
    if kind == _MAP and len(children) == 1 and len(children[0].children) == 2:
        key, value = children[0].children
        return pa.map_(key.type, value.type)
    raise CorruptError(f"the members of the column {name!r} do not fit its type")


def _check_distinct(names: Sequence[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise CorruptError(f"two columns are called {name!r}")
        seen.add(name)
