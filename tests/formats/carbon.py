"""The expected rows of golden CarbonData files, and the decoder driven without any I/O."""

import base64
import gzip
import hashlib
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa

from aioshard.formats.columnar.carbon import open_layout

NAME = "part-0-0_batchno0-0-null-1.carbondata"


def layout_of(data, name=NAME, deletions=None, asked=None):
    opening = open_layout(f"mem://folder/{name}", len(data), deletions or {})
    try:
        ranges = next(opening)
        while True:
            assert all(0 <= start < stop <= len(data) for start, stop in ranges)
            if asked is not None:
                asked.append(ranges)
            ranges = opening.send([data[start:stop] for start, stop in ranges])
    except StopIteration as done:
        return done.value


def decode(data, name=NAME, deletions=None):
    """The file as a table, which is checked against all that its layout promised."""
    layout = layout_of(data, name, deletions)
    names, tables = layout.schema.names, [layout.schema.empty_table()]
    for number, group in enumerate(layout.row_groups):
        parts = [data[start:stop] for start, stop in layout.ranges(number, names)]
        table = layout.decode(number, names, parts)
        table.validate(full=True)
        assert (table.schema, table.num_rows) == (layout.schema, group.rows)
        tables.append(table)
    return pa.concat_tables(tables)


def expected_rows(folder, entry):
    data = (folder / entry["rows"]).read_bytes()
    lines = gzip.decompress(data) if entry["rows"].endswith(".gz") else data
    return [json.loads(line) for line in lines.splitlines()]


def noted(value, kind):
    """A value of Arrow's, in the notation of the expected rows."""
    if value is None or isinstance(value, int | float | str):
        return value
    if pa.types.is_map(kind):
        keys = [noted(key, kind.key_type) for key, _ in value]
        return [keys, [noted(item, kind.item_type) for _, item in value]]
    if pa.types.is_struct(kind):
        return [noted(value[field.name], field.type) for field in kind]
    match value:
        case list():
            element = kind.value_type
            return [noted(item, element) for item in value]
        case bytes() if len(value) >= 100_000:
            return {"size": len(value), "sha256": hashlib.sha256(value).hexdigest()}
        case bytes():
            return base64.b64encode(value).decode()
        case Decimal():
            return f"{value:f}"
        case datetime():
            assert value.utcoffset() == UTC.utcoffset(None)
            return value.replace(tzinfo=None).isoformat(" ")
        case date():
            return value.isoformat()
    raise TypeError(type(value))


def noted_values(column):
    kind = column.type
    return [noted(value, kind) for value in column.to_pylist()]
