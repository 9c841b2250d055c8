"""Converts the records of JSON, CSV and TSV to those that another format's writer takes."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from aioshard.cli.values import as_field

_NAMING_BATCHES = 10


def converted(batches: Iterator[list[Any]], source: str, target: str) -> Iterator[list[Any]]:
    """`target` is a format's name, or "columnar". What has no conversion is left to the writer."""
    if source == "tsv" and target in ("csv", "columnar"):
        batches = ([_named(row) for row in batch] for batch in batches)
    return _as_fields(batches, target == "csv") if target in ("csv", "tsv") else batches


def _named(row: list[str]) -> dict[str, str]:
    return {f"f{place}": value for place, value in enumerate(row)}


def _as_fields(batches: Iterator[list[Any]], has_header: bool) -> Iterator[list[Any]]:
    """Rows of text. The columns are the keys of the first records, in the order first met."""
    first = [batch for _, batch in zip(range(_NAMING_BATCHES), batches, strict=False)]
    names = dict.fromkeys(key for row in chain(*first) if isinstance(row, dict) for key in row)

    def convert(row: Any) -> Any:
        if not isinstance(row, dict):
            return list(map(as_field, row)) if isinstance(row, list) else row
        if not row.keys() <= names.keys():
            late = next(key for key in row if key not in names)
            raise ValueError(f"the field {late!r} has no column, as the first records lack it")
        fields = [as_field(row.get(name)) for name in names]
        return dict(zip(names, fields, strict=True)) if has_header else fields

    for batch in chain(first, batches):
        yield list(map(convert, batch))
