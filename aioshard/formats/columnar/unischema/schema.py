"""Finds the fields in a pickled Unischema of any release, without unpickling it."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from aioshard.errors import CorruptError
from aioshard.formats.columnar.unischema.field import Field
from aioshard.formats.columnar.unischema.safe_pickle import Call, Global, load

_KEY = b"dataset-toolkit.unischema.v1"
_CODEC_MODULES = {
    f"{package}.codecs"
    for package in (
        "petastorm",
        "av.ml.dataset_toolkit",
        "av.experimental.deepdrive.dataset_toolkit",
    )
}
# One value in a pickle can serve every field, so each use of it must cost little.
_MAX_NAME = 1024
_MAX_DIMENSIONS = 64

_DTYPE_CODE = re.compile(r"b1|[iu][1248]|f[248]|c8|c16|[mMO]8|[USV][0-9]{1,6}")
# Names that NumPy has dropped or changed, and Python's own types, which `np.int` and so on were.
_DTYPE_ALIASES = {
    **dict.fromkeys(("unicode_", "unicode", "str"), "str_"),
    **dict.fromkeys(("string_", "bytes", "bytearray"), "bytes_"),
    **dict.fromkeys(("bool", "bool8"), "bool_"),
    **dict.fromkeys(("int", "int_", "long", "longlong", "intp"), "int64"),
    **dict.fromkeys(("ulonglong", "ulong", "uintp"), "uint64"),
    **dict.fromkeys(("float", "float_", "double"), "float64"),
    "intc": "int32",
    "uintc": "uint32",
    "object": "object_",
}


def read_unischema(data: bytes, url: str) -> dict[str, Field] | None:
    """The fields, in order, of a whole `_common_metadata` file; `None` if it has no Unischema."""
    try:
        metadata = pq.read_metadata(pa.BufferReader(data)).metadata or {}
    except (pa.ArrowException, OSError, ValueError) as error:
        raise CorruptError(f"this is not a whole Parquet file: {error}", url=url) from error
    if _KEY not in metadata:
        return None
    try:
        return _fields(load(metadata[_KEY]))
    except ValueError as error:
        reason = f"the pickled Unischema cannot be read: {str(error)[:200]}"
        raise CorruptError(reason, url=url) from error


def _fields(schema: Any) -> dict[str, Field]:
    match schema:
        case Call(state={"_name": name, "_fields": table}):
            schema_name = _name(name)
        case _:
            raise ValueError("it holds something other than a Unischema")
    fields = (_field(entry, schema_name, place) for place, entry in enumerate(_entries(table)))
    return {field.name: field for field in fields}


def _entries(table: Any) -> list[Any]:
    match table:
        case dict():
            return list(table.values())
        case Call(Global(name="OrderedDict"), []):
            return list(table.items.values())
        case Call(Global(name="OrderedDict"), [list(pairs)]) if all(
            isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs
        ):
            return [entry for _, entry in pairs]
    raise ValueError("its fields are not a mapping")


def _field(entry: Any, schema_name: str, position: int) -> Field:
    match entry:
        case Call(Global(name="_restore" | "_reconstructor"), [_, _, values]) | Call(
            Global(name="UnischemaField"), values
        ) if isinstance(values, tuple) and len(values) == 5:
            name, dtype, shape, codec, nullable = values
        case _:
            raise ValueError("one of its fields is not a UnischemaField")
    return Field(
        name=_name(name),
        dtype=_dtype(dtype),
        shape=_shape(shape),
        codec=_codec(codec),
        image_format=_image_format(codec),
        nullable=bool(nullable),
        schema_name=schema_name,
        position=position,
    )


def _name(name: Any) -> str:
    if not isinstance(name, str) or len(name) > _MAX_NAME:
        raise ValueError(f"a name is not text of at most {_MAX_NAME} characters")
    name.encode()  # Refuses lone surrogates, which Arrow cannot hold.
    return name


def _dtype(dtype: Any) -> str | None:
    match dtype:
        case None:
            return None
        case Global("__builtin__", "str"):
            return "bytes_"
        case Global(name=name):
            pass
        case Call(Global("numpy", "dtype"), [str(code), *_]) if _DTYPE_CODE.fullmatch(code):
            name = np.dtype(code).type.__name__
        case _:
            raise ValueError("a field's dtype is not a type")
    return _DTYPE_ALIASES.get(_name(name), name)


def _shape(shape: Any) -> tuple[int | None, ...]:
    if shape is None:
        return ()
    if not isinstance(shape, tuple | list) or len(shape) > _MAX_DIMENSIONS:
        raise ValueError("a field's shape is not a short tuple")
    return tuple(size if isinstance(size, int) and 0 <= size < 1 << 63 else None for size in shape)


def _codec(codec: Any) -> str | None:
    """A user's own codec has its module in its name, so it never passes for one of Petastorm's."""
    match codec:
        case None:
            return None
        case Call(Global(name="_reconstructor"), [Global(module, name), *_]) | Call(
            Global(module, name)
        ):
            module, name = _name(module), _name(name)
            return name if module in _CODEC_MODULES else f"{module}.{name}"
    raise ValueError("a field's codec is not an object")


def _image_format(codec: Any) -> str | None:
    match codec:
        case Call(state={"_image_codec": suffix}):
            return _name(suffix).lstrip(".").lower()
    return None
