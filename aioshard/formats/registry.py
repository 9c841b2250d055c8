"""The formats that have a name: the built-in ones, then those of installed packages."""

import logging
from collections.abc import Iterable
from functools import cache
from typing import Any

from aioshard.entry_points import any_entry_points
from aioshard.errors import SpecError
from aioshard.formats.base import Format
from aioshard.formats.columnar.formats import Arrow, CarbonData, Parquet
from aioshard.formats.csv import Csv
from aioshard.formats.indexes import IndexKind
from aioshard.formats.json import Json
from aioshard.formats.jsonl import Jsonl
from aioshard.formats.lines import ByteLines
from aioshard.formats.recordio import RecordIO
from aioshard.formats.splitter import as_format
from aioshard.formats.tar import Tar
from aioshard.formats.text import Text, Tsv
from aioshard.formats.tfrecord import TFRecord
from aioshard.formats.whole import Whole

_GROUP = "aioshard.formats"

BUILT_IN: tuple[Format[Any], ...] = (
    ByteLines(),
    Text(),
    Jsonl(),
    Json(),
    Tsv(),
    Csv(),
    RecordIO(),
    TFRecord(),
    Tar(),
    Parquet(),
    CarbonData(),
    Arrow(),
    Whole(),
)
_BY_NAME = {each.name: each for each in BUILT_IN}


def check_format(given: object, *, shuffles: bool = False) -> Format[Any]:
    """The format for a value of `format=`: a name, a `Format` or a plain splitter."""
    if isinstance(given, str) and given in _BY_NAME:
        return _BY_NAME[given]
    if isinstance(given, str):
        if given not in (entries := _entry_points()):
            names = ", ".join(_BY_NAME | entries)
            raise SpecError(f"unknown format {given!r}; choose one of auto, {names}")
        given = entries[given].load()()
    return as_format(given, shuffles=shuffles)


def installed_formats() -> list[Format[Any]]:
    """Imports every package that adds a format, so ask only when no built-in one will do."""
    return [found for entry in _entry_points().values() if (found := _load(entry))]


def index_kinds_of(formats: Iterable[Format[Any] | None]) -> list[IndexKind]:
    return [kind for each in formats if each for kind in each.index_kinds]


def _entry_points() -> dict[str, Any]:
    if not any_entry_points(_GROUP):
        return {}
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group=_GROUP)}


@cache
def _load(entry: Any) -> Format[Any] | None:
    """One broken package must not keep anyone from reading other formats."""
    try:
        found = entry.load()()
        return as_format(found) if isinstance(found, Format) else None
    except Exception as error:
        logging.getLogger("aioshard").warning("cannot load the format %r: %r", entry.name, error)
        return None
