"""CSV: the options, and what they make of a shard's first lines."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from aioshard.arguments import MIB, one_of, whole_number
from aioshard.errors import CorruptError
from aioshard.formats.base import Cutter, Extent
from aioshard.formats.csv_dialect import Dialect
from aioshard.formats.csv_head import (
    DELIMITERS,
    Head,
    MoreNeededError,
    column_names,
    repeated,
    with_delimiter,
)
from aioshard.formats.csv_rows import RowCutter, Table, position_name
from aioshard.formats.encodings import TextFormat
from aioshard.protocols import SplitContext
from aioshard.urls import base_name

_LONGEST_HEAD = 4 * MIB
_SPARK_PART = re.compile(r"part-(?:[rm]-)?\d{5,}-(?:[0-9a-f]{8}-[0-9a-f]{4}-|.*[-.]c\d{3}\b)")


class _Layout(NamedTuple):
    table: Table
    preamble: bytes
    """All that comes before the data rows."""
    keep_empty: bool


@dataclass(frozen=True, kw_only=True)
class Csv(TextFormat[dict[str, str]]):
    """Rows as dicts of text, keyed by the header or by `names`. Empty rows are no records."""

    name = "csv"
    _quotes_empty_rows = False  # Whether a writer keeps such a row by quoting it, or refuses it.
    suffixes = (".csv",)
    _columns_by = "name"

    delimiter: str | None = None
    """By default, what a `sep=` line says, or whichever of `,;|` and tab the first row uses."""
    header: bool | None = None
    """Whether the first row is a header. By default it is, unless `names` is given."""
    names: Sequence[str] | None = None
    """The keys. With neither these nor a header, they are `_c0`, `_c1` and so on."""
    quote: str | None = '"'
    escape: str | None = None
    """Makes data of a quote, delimiter, line end or escape after it. Doubled quotes still work."""
    escape_unquoted: bool | None = None
    """Whether `escape` works outside quotes. By default it does, except in Spark's parts."""
    skip_lines: int = 0
    """Lines above the header, blank ones and a `sep=` line included."""
    ragged: Literal["raise", "allow"] = "raise"
    """`"allow"` fills a short row with `""`, and keys surplus values by position, as `_c7`."""
    keep_empty: bool | None = None
    """Whether a row of nothing but delimiters is a record. By default, only in Spark's parts."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for option in ("header", "escape_unquoted", "keep_empty"):
            if not isinstance(getattr(self, option), bool | None):  # To pandas, header=0 is yes.
                raise TypeError(f"{option} must be True, False or None")
        one_of("ragged", self.ragged, ("raise", "allow"))
        whole_number("skip_lines", self.skip_lines, minimum=0)
        for option in ("delimiter", "quote", "escape"):
            _check_character(option, getattr(self, option))
        if self.delimiter is not None and self.delimiter in (self.quote, self.escape):
            raise ValueError("delimiter must differ from quote and escape")
        if self.names is not None:
            object.__setattr__(self, "names", _checked_names(self.names))

    @property
    def _order_key(self) -> str:
        options = (self.delimiter, self.header, self.names and len(self.names), self.quote)
        more = (self.escape, self.escape_unquoted, self.skip_lines, self.keep_empty)
        return f"{super()._order_key} {(*options, *more, self.newline == chr(10))}"

    @property
    def _translates_cr(self) -> bool:
        return False  # The grammar knows a lone CR, and must keep one that is in quotes.

    @property
    def _has_header(self) -> bool:
        return self.names is None if self.header is None else self.header

    def _has_head(self, head: bytes) -> bool:
        if len(head) >= _LONGEST_HEAD:
            return True
        # The shard's name is not known here, and with an escape it can change where a row ends.
        for by_spark in (False, True) if self.escape else (False,):
            try:
                self._read_head(head, by_spark=by_spark, is_final=False)
            except MoreNeededError:
                return False
            except ValueError:
                pass  # More bytes would not mend it.
        return super()._has_head(head)

    def _header(self, context: SplitContext, head: bytes) -> tuple[str, ...] | None:
        return self._layout(context, head).table.names or None

    def _cutter(self, context: SplitContext, head: bytes, extent: Extent) -> Cutter:
        table, preamble, keep_empty = self._layout(context, head)

        def make(encoding: str, inner: Extent) -> Cutter:
            return RowCutter(
                context,
                inner,
                table,
                skip=0 if extent.start else len(preamble),
                preamble=self._mark_for(encoding) + preamble,
                keep_empty=keep_empty,
            )

        return self._text_cutter(context, head, extent, make)

    def _layout(self, context: SplitContext, head: bytes) -> _Layout:
        self._refuse_unmarked(context, head)
        by_spark = is_spark_part(context.shard.url)
        try:
            if by_spark and self.header is None and self.names is None and head.strip():
                raise ValueError(
                    "this is named like a part that Spark wrote, which by default has no header "
                    "and escapes quotes with a backslash; pass format=Csv(header=False, "
                    "escape='\\\\'), or Csv(header=True, escape='\\\\') if it has a header"
                )
            return self._read_head(head, by_spark=by_spark, is_final=True)
        except ValueError as error:
            reason = self._undecodable(error) if isinstance(error, UnicodeError) else error
            raise CorruptError(str(reason), url=context.shard.url, offset=0) from None

    def _read_head(self, stored: bytes, *, by_spark: bool, is_final: bool) -> _Layout:
        data, encoding = self._as_cut(stored[:_LONGEST_HEAD])
        head, names = Head(data, is_final=is_final), tuple(self.names or ())
        declared = head.skip_titles(self.skip_lines)
        any_of = self._dialect(self.delimiter or declared, by_spark)
        cut_off = head.ran_out
        delimiter = any_of.delimiter
        if len(delimiter) > 1:
            delimiter = head.find_delimiter(any_of, len(names) or None, is_header=self._has_header)
        dialect, width = with_delimiter(any_of, delimiter), len(names)
        keep_empty = by_spark if self.keep_empty is None else self.keep_empty
        if self.header is not False or not names:
            rows = head.rows(dialect, keep_empty=keep_empty and not self._has_header)
            row, end = next(rows, (b"", len(data)))
            cut_off = head.ran_out
            if self._has_header or not row:
                head.offset = end
            if row and not (cut_off and len(stored) >= _LONGEST_HEAD):
                names, width = self._columns(dialect, encoding, row)
        if cut_off and len(stored) >= _LONGEST_HEAD and (self._has_header or not names):
            raise ValueError(
                f"the first row does not end within {_LONGEST_HEAD // MIB} MiB; look for an "
                "unclosed quote, or pass format=Csv(names=[…]) if it is not a header"
            )
        if width == 1 and self._has_header and self.names is None:
            head.refuse_table_below(any_of)
        table = Table(dialect, names, width, self.ragged == "allow", encoding, self)
        return _Layout(table, data[: head.offset], keep_empty)

    def _dialect(self, delimiter: str | None, by_spark: bool) -> Dialect:
        quote = self.quote or ""
        escape = "" if self.escape in (None, quote) else self.escape or ""
        choices = delimiter or "".join(each for each in DELIMITERS if each not in quote + escape)
        dialect = Dialect(
            choices,
            quote,
            escape,
            line_ends="\n" if self.newline == "\n" else "\r\n",
            escape_unquoted=not by_spark if self.escape_unquoted is None else self.escape_unquoted,
            doubts_backslash=by_spark and self.escape is None,
        )
        return with_delimiter(dialect, choices)

    def _columns(self, dialect: Dialect, encoding: str, row: bytes) -> tuple[tuple[str, ...], int]:
        """The keys and the number of fields, by the first row."""
        if not self._has_header and self.names is None:
            width = dialect.width(row, dialect.delimiter)
            return tuple(map(position_name, range(width))), width
        if self.names is None:
            cells = dialect.fields(*self._texts(encoding, [row]))
            return column_names(cells), len(cells)
        names = tuple(self.names)
        if self.header is None and _spells(dialect, row.decode(encoding, "replace"), names):
            raise ValueError(
                "the first row is the same as names; pass format=Csv(names=…, header=True) if it "
                "is a header, or header=False if it is data"
            )
        return names, len(names)


def is_spark_part(url: str) -> bool:
    return _SPARK_PART.match(base_name(url)) is not None


def _spells(dialect: Dialect, row: str, names: tuple[str, ...]) -> bool:
    return row.rstrip("\r\n").replace(dialect.quote, "") == dialect.delimiter.join(names)


def _check_character(option: str, value: object) -> None:
    if not isinstance(value, str | None):
        raise TypeError(f"{option} must be a string, not {value!r}")
    if value is not None and (len(value) != 1 or not value.isascii() or value in "\r\n"):
        raise ValueError(f"{option} must be one ASCII character but CR or LF, not {value!r}")


def _checked_names(given: Sequence[str]) -> tuple[str, ...]:
    names = tuple(given)
    if isinstance(given, str) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"names must be a list of strings, not {given!r}")
    if not names or repeated(names) is not None:
        raise ValueError(f"names must hold at least one name, and none twice: {given!r}")
    return names
