"""One line of a local file in two system calls, for `table[i]` in a loop.

Only a row that is plainly right is answered here. Any doubt gives `NOT_HERE`, and the usual way
then reads the row or raises the error. Reads are positional and there is no lock, so threads and
forked children share the descriptors.
"""

from bisect import bisect_right
from collections import deque
from contextlib import suppress
from operator import index as as_int
from os import fstat, pread
from typing import Any

from aioshard.errors import AioshardError
from aioshard.index.rows import LineFraming
from aioshard.sources.local import LocalSource, OpenFile
from aioshard.table.access import Access
from aioshard.table.core import Connection

NOT_HERE: Any = object()

_MOST_OPEN = 32  # For all the tables of a process together.
_LF = ord("\n")

_opened: deque[tuple[dict[int, OpenFile], int]] = deque()
"""Oldest first: a table's open files, and the number of the shard."""


class Rows:
    """Those of a table that has no local lines."""

    def get(self, index: Any) -> Any:
        return NOT_HERE

    def close(self) -> None:
        """Nothing is open."""


NO_ROWS = Rows()
"""Stands in until a table's first row has been read."""


def local_rows(access: Access, connection: Connection) -> Rows:
    layout = access.layout
    if isinstance(layout.framing, LineFraming) and len(layout.files) == 1:
        found = [connection.resources.stores.of(shard.url).source for shard in layout.shards]
        if isinstance(source := found[0], LocalSource) and all(each is source for each in found):
            rows = _LocalRows(access, layout.framing, source, connection)
            connection.scope.stopping.subscribe(rows.close)
            return rows
    return Rows()


class _LocalRows(Rows):
    def __init__(
        self, access: Access, framing: LineFraming, source: LocalSource, connection: Connection
    ) -> None:
        layout = access.layout
        self._offsets, self._firsts = layout.files[0], layout.firsts
        self._selected, self._size = layout.selected, len(layout)
        self._many = len(self._offsets) > 1
        self._shortest, self._finish = framing.shortest, access.row_finisher()
        self._source, self._counters = source, connection.counters
        self._files: dict[int, OpenFile] = {}

    def close(self) -> None:
        self._size = 0
        self._files.clear()

    def get(self, index: Any) -> Any:
        row, part = index if type(index) is int else as_int(index), 0
        if row < 0:
            row += self._size
        if not 0 <= row < self._size:
            return NOT_HERE
        if self._selected is not None:
            row = self._selected[row]
        if self._many:
            part = bisect_right(self._firsts, row) - 1
            row -= self._firsts[part]
        offsets = self._offsets[part]
        try:
            start, stop = offsets.span(row)
            if not (start and offsets.verified):
                return NOT_HERE
            file = self._files.get(part) or self._open(part)
            size = stop - start + 1
            data = pread(file.descriptor, size, start - 1)
            now, then = fstat(file.descriptor), file.status
            # Writing, renaming and deleting all move ctime; the others show within one tick of it.
            if (
                now.st_ctime_ns != then.st_ctime_ns
                or now.st_size != then.st_size
                or now.st_nlink != then.st_nlink
            ):
                self._files.pop(part, None)
                return NOT_HERE
            if not (data.find(_LF, 1) + 1 == size >= self._shortest and data[0] == _LF):
                return NOT_HERE
            record = data[1:] if self._finish is None else self._finish(data[1:])
        except (AioshardError, LookupError, OSError, ValueError):
            return NOT_HERE
        counters = self._counters
        counters.requests += 1
        counters.bytes += size
        return record

    def _open(self, part: int) -> OpenFile:
        file = self._source.open_file(self._offsets[part].shard)
        with suppress(IndexError):  # Another thread took the last.
            while len(_opened) >= _MOST_OPEN:
                files, oldest = _opened.popleft()
                files.pop(oldest, None)
        self._files[part] = file
        _opened.append((self._files, part))
        return file
