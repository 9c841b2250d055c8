"""The `Layout` of a CarbonData file. Each blocklet is a row group."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from aioshard.errors import CorruptError
from aioshard.formats.columnar.base import Bytes, Layout, LayoutSteps, Range, RowGroup
from aioshard.formats.columnar.carbon import arrays
from aioshard.formats.columnar.carbon.columns import decode_column
from aioshard.formats.columnar.carbon.deletions import count_deleted, find_deleted, live_rows
from aioshard.formats.columnar.carbon.errors import naming_file
from aioshard.formats.columnar.carbon.metadata import (
    Blocklet,
    HeaderAndFooter,
    check_page_rows,
    parse_blocklets,
    read_metadata,
)
from aioshard.formats.columnar.carbon.pages import Chunk, parse_chunk
from aioshard.formats.columnar.carbon.schema import Column, parse_columns
from aioshard.urls import base_name

_ASSUMED_RATIO = 3  # Of compression, for values of varying size: the footer does not say.


def open_layout(url: str, size: int, deletions: Mapping[str, bytes]) -> LayoutSteps:
    """`deletions` has the bytes of each `.deletedelta` file in the same folder, by base name."""
    with naming_file(url):
        metadata = yield from read_metadata(size)
        return CarbonLayout(url, metadata, deletions)


class CarbonLayout(Layout):
    def __init__(self, url: str, metadata: HeaderAndFooter, deletions: Mapping[str, bytes]):
        self._url = url
        self._columns, chunks = parse_columns(metadata.header)
        self._blocklets = parse_blocklets(metadata, chunks)
        self._deleted = find_deleted(base_name(url), deletions, self._blocklets)
        self.schema = pa.schema([(name, column.type) for name, column in self._columns.items()])
        self.row_groups = [
            RowGroup(
                blocklet.bounds[0],
                blocklet.rows - count_deleted(self._deleted.get(number, {})),
                sum(_weight(column, blocklet) for column in self._columns.values()),
            )
            for number, blocklet in enumerate(self._blocklets)
        ]

    def ranges(self, row_group: int, names: Sequence[str]) -> list[Range]:
        return [_range(self._columns[name], self._blocklets[row_group]) for name in names]

    def decode(self, row_group: int, names: Sequence[str], data: Sequence[Bytes]) -> pa.Table:
        blocklet = self._blocklets[row_group]
        page_rows = blocklet.page_rows
        decoded = []
        for name, stored in zip(names, data, strict=True):
            column = self._columns[name]
            with naming_file(self._url, f"blocklet {row_group}, column {name!r}"):
                chunks = _chunks(column, blocklet, memoryview(stored).cast("B"))
                if not page_rows:
                    page_rows = [page.rows for page in chunks[column.chunks.start].pages]
                    check_page_rows(page_rows, blocklet)
                decoded.append(decode_column(column, chunks, page_rows))
        schema = pa.schema([self.schema.field(name) for name in names])
        table = pa.Table.from_arrays(decoded, schema=schema)
        if row_group not in self._deleted:
            return table
        with naming_file(self._url):
            return table.filter(
                arrays.fixed(pa.bool_(), live_rows(self._deleted[row_group], page_rows))
            )


def _range(column: Column, blocklet: Blocklet) -> Range:
    return blocklet.bounds[column.chunks.start], blocklet.bounds[column.chunks.stop]


def _weight(column: Column, blocklet: Blocklet) -> int:
    if column.children or column.type in (pa.string(), pa.binary()):
        start, stop = _range(column, blocklet)
        return 4 * blocklet.rows + _ASSUMED_RATIO * (stop - start)
    return blocklet.rows * int(column.type.bit_width) // 8


def _chunks(column: Column, blocklet: Blocklet, data: memoryview) -> dict[int, Chunk]:
    """The chunks of a column and its descendants, by number."""
    start, stop = _range(column, blocklet)
    if len(data) != stop - start:
        raise CorruptError("the file is cut short")
    chunks = {}
    pending = [column]
    while pending:
        member = pending.pop()
        pending += member.children
        number = member.chunks.start
        chunks[number] = parse_chunk(
            data[blocklet.bounds[number] - start : blocklet.bounds[number + 1] - start],
            blocklet.metadata_sizes[number],
            blocklet.pages,
            pa.types.is_date(member.type),
        )
    return chunks
