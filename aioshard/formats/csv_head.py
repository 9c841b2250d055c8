"""The first lines of a CSV file: a `sep=` line, titles, the delimiter and the header."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice

from aioshard.formats.csv_dialect import Dialect, OpenRow
from aioshard.formats.csv_rows import empty_row

DELIMITERS = ",;\t|"
ROWS_UNDER_A_TITLE = 12

_SEP_LINE = re.compile(rb'(?i)("?)sep=([\x01-\t -~])\1\2*(?:\r\n?|\n)?')
_LINE = re.compile(rb"[^\r\n]*+(?:\n|\r\n|\r(?=.))", re.DOTALL)
_SKIP_TITLE = "pass format=Csv(skip_lines=…) if a title is above the header"


class MoreNeededError(Exception):
    """The head ends before what is being read from it does."""


@lru_cache(maxsize=64)
def with_delimiter(dialect: Dialect, delimiter: str) -> Dialect:
    """Cached, since a dialect holds compiled patterns."""
    return replace(dialect, delimiter=delimiter)


class Head:
    """A shard's first bytes, read from `offset` on. It looks at no more rows than it must."""

    def __init__(self, data: bytes, *, is_final: bool) -> None:
        self.data = data
        self.offset = 0
        self.ran_out = False
        """Whether a line or row was ended only by the end of the head."""
        self._is_final = is_final

    def skip_titles(self, count: int) -> str | None:
        """Pass over lines, whatever quotes they hold. Gives what a `sep=` line declares."""
        declared = None
        if b"sep=".startswith(self.data[:5].lower().removeprefix(b'"')[:4]):
            declared = _SEP_LINE.fullmatch(self.data, 0, self._line_end())
        for _ in range(max(count, declared is not None)):
            if self.offset == (end := self._line_end()):
                break
            self.offset = end
        return declared[2].decode() if declared else None

    def rows(self, dialect: Dialect, *, keep_empty: bool = False) -> Iterator[tuple[bytes, int]]:
        """The rows that are not empty, each with the offset of its end."""
        empty, start = empty_row(dialect, spaces=True, delimiters=not keep_empty), self.offset
        while True:
            end = dialect.row_end(self.data, start)
            if isinstance(end, OpenRow):
                end = self._last_offset()
            if end == start:
                return
            if not empty.fullmatch(self.data, start, end):
                yield self.data[start:end], end
            start = end

    def find_delimiter(self, any_of: Dialect, width: int | None, *, is_header: bool) -> str:
        """From the first row. Where a header has several, the row below it must decide."""
        rows = self.rows(any_of)
        row, _ = next(rows, (b"", 0))
        widths = {each: any_of.width(row, each) for each in any_of.delimiter}
        found = [each for each, count in widths.items() if count > 1]
        if width == 1 or not found:
            return any_of.delimiter[0]
        if fitting := [each for each in found if widths[each] == width]:
            found = fitting
        elif is_header and len(found) > 1:
            below, _ = next(rows, (b"", 0))
            agreeing = [each for each in found if any_of.width(below, each) == widths[each]]
            found = agreeing or found
            most = [each for each in found if widths[each] == max(map(widths.__getitem__, found))]
            # Commas are common in names and numbers, so their count alone proves nothing.
            found = found if agreeing and most == [","] else most
        if len(found) > 1:
            raise ValueError(
                f"the delimiter could be {' or '.join(map(repr, found))}; name it, as in "
                f"format=Csv(delimiter={found[0]!r}), or {_SKIP_TITLE}"
            )
        return found[0]

    def refuse_table_below(self, any_of: Dialect) -> None:
        """A header of one cell is a title if the rows below settle into several columns."""
        rows = [row for row, _ in islice(self.rows(any_of), ROWS_UNDER_A_TITLE)]
        last = rows[-max(2, len(rows) // 2) :]
        for delimiter in any_of.delimiter if len(rows) > 1 else "":
            if (width := min(any_of.width(row, delimiter) for row in last)) > 1:
                raise ValueError(
                    f"the first row has one field, and the rows below have {width} between "
                    f"{delimiter!r}; {_SKIP_TITLE}, or a delimiter= that the one column lacks"
                )

    def _line_end(self) -> int:
        line = _LINE.match(self.data, self.offset)
        return line.end() if line else self._last_offset()

    def _last_offset(self) -> int:
        if not self._is_final:
            raise MoreNeededError
        self.ran_out = True
        return len(self.data)


def header_names(cells: Sequence[str]) -> tuple[str, ...]:
    """A header's cells, without the empty ones that a spreadsheet leaves at the end."""
    names = list(cells)
    while len(names) > 1 and not names[-1]:
        names.pop()
    mend = f"{_SKIP_TITLE}, or name the columns with Csv(names=[…], header=True)"
    if len(names) < len(cells) and sum(map(bool, names)) < 2:
        raise ValueError(f"the first row is empty but for one cell; {mend}")
    if (name := repeated(names)) is not None:
        problem = f"repeats the name {name!r}" if name else "has several columns without a name"
        raise ValueError(f"the header {problem}; {mend}")
    return tuple(names)


def repeated(names: Sequence[str]) -> str | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)
