"""Parquet: pyarrow decodes it, from bytes that are already in memory."""

import marshal
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from aioshard.arguments import KIB
from aioshard.errors import CorruptError, LimitError, SpecError
from aioshard.formats.columnar.base import Bytes, Layout, LayoutSteps, Range, RowGroup, Statistics
from aioshard.formats.columnar.parquet_footer import ELSEWHERE, ENCRYPTED, parse_footer
from aioshard.formats.columnar.statistics import ParquetStatistics
from aioshard.formats.columnar.values import type_at

_FIRST_TAIL = 64 * KIB  # Holds the footer of about 500 column chunks.
_MAGIC, _ENCRYPTED = b"PAR1", b"PARE"
_TRAILER = 8  # The footer's length, and the magic.
# What pyarrow says when a nested column's values do not fit one array.
_TOO_LARGE = re.compile("chunked array|(index|offset) overflow")


def open_layout(url: str, size: int) -> LayoutSteps:
    if size < len(_MAGIC) + _TRAILER:
        raise CorruptError(f"{size} bytes are too few for a Parquet file; it is cut short", url=url)
    [tail] = yield [(max(0, size - _FIRST_TAIL), size)]
    if tail.endswith(_ENCRYPTED):
        raise _encrypted(url)
    if not tail.endswith(_MAGIC):
        raise CorruptError(
            "it does not end as Parquet does: it is cut short, compressed as a whole, or in "
            "another format",
            url=url,
        )
    length = _TRAILER + int.from_bytes(tail[-_TRAILER : -len(_MAGIC)], "little")
    if length > size - len(_MAGIC):
        raise CorruptError("its footer is said to be longer than the file", url=url)
    if length > len(tail):
        [rest] = yield [(size - length, size - len(tail))]
        tail = rest + tail
    with _decoding(url):
        return _Layout(url, size - length, tail[-length:])


def _encrypted(url: str) -> SpecError:
    return SpecError("this Parquet file is encrypted, which aioshard does not read", url=url)


@contextmanager
def _decoding(url: str, offset: int | None = None) -> Iterator[None]:
    try:
        yield
    except LimitError:
        raise
    except (pa.ArrowException, OSError, ValueError, LookupError, OverflowError) as error:
        if "decrypt" in str(error).lower():
            raise _encrypted(url) from error
        raise CorruptError(
            f"damaged Parquet: {str(error).strip()}", url=url, offset=offset
        ) from error


class _Layout(Layout):
    def __init__(self, url: str, data_end: int, footer: bytes) -> None:
        self._url = url
        self._data_end = data_end
        self._metadata = None
        # Nothing in a footer can be longer than the footer.
        limits = dict.fromkeys(
            ("thrift_string_size_limit", "thrift_container_size_limit"), len(footer)
        )
        reader = self._reader(pa.BufferReader(footer), **limits)
        self._metadata = reader.metadata
        self.schema = reader.schema_arrow
        self._leaves: dict[str, list[int]] = {name: [] for name in self.schema.names}
        for leaf, path in enumerate(reader.column_paths):
            self._leaves[path[0]].append(leaf)
        self._chunks, self._overrun, self._ordered, self._writer = parse_footer(footer)
        self._statistics: dict[tuple[str, ...], tuple[int, ParquetStatistics] | None] = {}
        self.row_groups: list[RowGroup] = []
        offset, leaves = 0, len(reader.column_paths)
        for rows, weight, starts, *_ in self._chunks:
            if len(starts) != leaves or (rows and not leaves):
                raise ValueError("a row group does not fit the schema")
            if rows:
                offset = max(offset, min(data_end, next((at for at in starts if at > 0), 0)))
            self.row_groups.append(RowGroup(offset, rows, weight))

    def ranges(self, row_group: int, names: Sequence[str]) -> list[Range]:
        _, _, starts, sizes, _ = self._chunks[row_group]
        return [self._checked(starts[leaf], sizes[leaf]) for leaf in self._leaves_of(names)]

    def decode(self, row_group: int, names: Sequence[str], data: Sequence[Bytes]) -> pa.Table:
        offset, rows, _ = self.row_groups[row_group]
        starts = [start for start, _ in self.ranges(row_group, names)]
        with _decoding(self._url, offset):
            file = pa.PythonFile(_SparseFile(starts, data, self._data_end), "r")
            table = self._read(file, row_group, self._leaves_of(names))
            if table.num_rows != rows:
                raise ValueError(f"a row group has {table.num_rows} of its {rows} rows")
            table.validate()
            return table.select(names)

    def statistics(self, row_group: int, path: tuple[str, ...]) -> Statistics | None:
        if path not in self._statistics:
            with _decoding(self._url):
                self._statistics[path] = self._statistics_reader(path)
        if (found := self._statistics[path]) is None:
            return None
        (leaf, read), chunks = found, self._chunks[row_group]
        return read(marshal.loads(chunks.statistics)[leaf], chunks.rows)

    def _statistics_reader(self, path: tuple[str, ...]) -> tuple[int, ParquetStatistics] | None:
        assert self._metadata is not None
        kind, column = type_at(self.schema, path), self._metadata.schema.column
        leaves = [n for n in self._leaves.get(path[0], ()) if column(n).path == ".".join(path)]
        if kind is None or len(leaves) != 1 or column(leaf := leaves[0]).max_repetition_level:
            return None
        is_ordered = leaf in self._ordered
        return leaf, ParquetStatistics(column(leaf), kind, self._writer, is_ordered=is_ordered)

    def _read(self, file: pa.NativeFile, row_group: int, leaves: list[int]) -> pa.Table:
        """All rows at once, or in ever smaller batches while a column is too large for one."""
        # On pyarrow's own threads, reading a Python object can hang the interpreter's exit.
        options = {"column_indices": leaves, "use_threads": False}
        offset, rows, _ = self.row_groups[row_group]
        batch_rows = rows
        while True:
            reader = self._reader(file)
            try:
                if batch_rows == rows:
                    return reader.read_row_group(row_group, **options)
                return pa.Table.from_batches(
                    reader.iter_batches(batch_rows, [row_group], **options)
                )
            except (pa.ArrowException, OSError) as error:
                if not isinstance(error, pa.ArrowCapacityError) and not _TOO_LARGE.search(
                    str(error)
                ):
                    raise
                if batch_rows <= 1:
                    reason = "a column of one row holds more than 2 GiB; leave it out with columns"
                    raise LimitError(reason, url=self._url, offset=offset) from error
            batch_rows = -(-batch_rows // 8)

    def _reader(self, file: pa.NativeFile, **options: int) -> pq.ParquetReader:
        reader = pq.ParquetReader()
        reader.open(
            file,
            metadata=self._metadata,
            pre_buffer=False,
            page_checksum_verification=True,
            arrow_extensions_enabled=True,
            coerce_int96_timestamp_unit="us",  # In nanoseconds, Spark's year 9999 would wrap.
            **options,
        )
        return reader

    def _leaves_of(self, names: Sequence[str]) -> list[int]:
        return [leaf for name in names for leaf in self._leaves[name]]

    def _checked(self, start: int, size: int) -> Range:
        if start == ENCRYPTED:
            raise _encrypted(self._url)
        if start == ELSEWHERE:
            raise SpecError(
                "this is a summary of other Parquet files; open those instead", url=self._url
            )
        if not start < start + size <= self._data_end:
            raise CorruptError("damaged Parquet: a column lies outside the file", url=self._url)
        return start, min(self._data_end, start + size + self._overrun)


class _SparseFile:
    """A file of which only some ranges are known. Reading any other byte is an error."""

    closed = False

    def __init__(self, starts: Sequence[int], data: Sequence[Bytes], size: int) -> None:
        self._parts = sorted(zip(starts, data, strict=True), key=lambda each: each[0])
        self._size = size
        self._position = 0

    def seek(self, position: int, whence: int = 0) -> int:
        self._position = position + (0, self._position, self._size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def read_buffer(self, count: int) -> pa.Buffer:
        place = bisect_right(self._parts, self._position, key=lambda each: each[0])
        start, data = self._parts[max(0, place - 1)]
        part = memoryview(data)[self._position - start :][:count]
        if not place or len(part) < count:
            raise ValueError("a column lies outside its own range")
        self._position += count
        return pa.py_buffer(part)

    def read(self, count: int) -> bytes:
        return bytes(self.read_buffer(count))

    def close(self) -> None:
        self.closed = True
