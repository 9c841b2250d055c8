"""The grammar of CSV: where a row ends, and what its fields are.

Rows end where Python's `csv` module ends them. Every pattern is possessive, so time is linear.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from aioshard.arguments import KIB

LONG_ROW = 1 * KIB
"""From this size on, a few steps of Python for each row beat a pass in C over each byte."""

LONG_FIELD = 64 * KIB
"""A longer field is never split whole: its pieces could take twenty times its size."""


def _repeat(*choices: str) -> str:
    # Before Python 3.11.5, a possessive group keeps what its last, failed choice has consumed.
    return f"(?:{'|'.join(filter(None, choices))}|(?!))*+"


def _bytes_but(characters: str) -> str:
    """A character class of all other bytes, listed, which `re` runs faster than a negated one."""
    return (
        "[" + "".join(rf"\x{byte:02x}" for byte in range(256) if chr(byte) not in characters) + "]"
    )


class OpenRow(NamedTuple):
    """The scanner's state in a row that has not ended yet."""

    summary: bytes
    """A few bytes that leave a scan in the same state as the whole row so far."""
    in_quotes: bool


@dataclass(frozen=True)
class Dialect:
    """Each field holds ASCII characters; an empty `quote` or `escape` is none.

    Several `delimiter`s serve to find a row before it is known which one is right.
    """

    delimiter: str
    quote: str
    escape: str
    line_ends: str
    escape_unquoted: bool
    doubts_backslash: bool

    def rows(self, data: bytes) -> tuple[list[bytes], OpenRow | None]:
        """All of `data`, as rows with their line ends, and the last one's state if it is open."""
        rows: list[bytes] = []
        start = 0
        while start < len(data) and len(rows) <= 2 + start // LONG_ROW:
            end = self.row_end(data, self._shortcut(data, start))
            if isinstance(end, OpenRow):
                return [*rows, data[start:]], end
            rows.append(data[start:end])
            start = end
        if start == len(data):
            return rows, None
        if "\r" in self.line_ends and not any(map(data.__contains__, self._marks)):
            rows += data[start:].splitlines(keepends=True)
        else:
            rows += self._row.findall(data, start)
        end = self.row_end(rows[-1])
        return rows, end if isinstance(end, OpenRow) else None

    def row_end(self, data: bytes, start: int = 0) -> int | OpenRow:
        """Where the row at `start` ends. A final CR leaves it open, since an LF may follow."""
        match = self._row_state.match(data, start)
        assert match is not None
        if match["end"]:
            return match.end()
        rest = match["rest"]
        if match["quote"]:
            return OpenRow(match["quote"] + rest, in_quotes=rest != match["quote"])
        at_field_start = match.end() == start or data[-1:] in self.delimiter.encode()
        return OpenRow(b"" if at_field_start and not rest else b"\x80" + rest, in_quotes=False)

    def width(self, row: bytes, delimiter: str) -> int:
        """How many fields a row has with this one of the candidate delimiters."""
        return self._hidden.sub(b"", row).count(delimiter.encode()) + 1

    def fields(self, row: str) -> list[str]:
        """A row's fields. Unlike `csv.reader`, it has no size limit and is fast on long ones."""
        delimiter = self.delimiter
        if self.escape and self.escape in row:
            pattern = self._quoted_or_escaped_field
        elif self.quote and self.quote in row:
            pattern = self._quoted_field
        else:
            return self._without_end(row).split(delimiter)
        fields, start, stop = [], 0, len(self._without_end(row))
        for match in pattern.finditer(row, 0, stop):
            low, high = match.span()
            if low > start:
                fields += row[start : low - 1].split(delimiter)
            fields.append(self._value(match, row[high] if high < stop else ""))
            start = high + 1
        if start <= stop:
            fields += row[start:stop].split(delimiter)
        return fields

    def is_plain(self, rows: list[str]) -> bool:
        """Whether `csv.reader` without an escape would agree with `fields`, or raise."""
        escape = "\\" if self.doubts_backslash else self.escape
        return "\r" in self.line_ends and not (escape and escape in "".join(rows))

    def _shortcut(self, data: bytes, start: int) -> int:
        """A place late in the row's first line that is known to be outside quotes, or `start`."""
        stop = len(data)
        for line_end in b"\n\r":
            if (found := data.find(line_end, start, stop)) >= 0:
                stop = found
        if self.escape and data.find(ord(self.escape), start, stop) >= 0:
            return start
        last = data.rfind(ord(self.quote), start, stop) if self.quote else -1
        # After an ordinary character, a single quote either closes a field or is data.
        if last in (start, len(data) - 1) or (
            last > start and chr(data[last - 1]) in self.delimiter + self.quote
        ):
            return start
        return max(start, last + 1, stop - 1)

    def _without_end(self, row: str) -> str:
        bare = row.removesuffix("\n").removesuffix("\r")
        escaped = self._free_escape and (len(bare) - len(bare.rstrip(self.escape))) % 2
        return row[: len(bare) + 1] if escaped else bare

    def _value(self, match: re.Match[str], follower: str) -> str:
        quote, row, (low, high) = self.quote, match.string, match.span("inside")
        if low < 0:
            return _unescaped(self._escapes_outside, row, *match.span())
        if self.doubts_backslash and self._spark_escape.search(row, low, high):
            raise ValueError(
                "a quoted field has a backslash that Spark would write as an escape; pass "
                f"format=Csv(escape='\\\\') if it is one, or Csv(escape={quote!r}) if it is data"
            )
        if not match["close"]:
            raise ValueError(UNCLOSED)
        if follower not in self.delimiter:
            raise ValueError(f"{follower!r} follows a closing quote; {_QUOTING_OPTIONS}")
        if self.escape and row.find(self.escape, low, high) >= 0:
            return _unescaped(self._escapes_inside, row, low, high)
        inside = row[low:high]
        if high - low > LONG_FIELD:
            return inside.replace(2 * quote, quote)
        # Every quote is doubled. A search for one character is faster than `replace`'s for two.
        return quote.join(inside.split(quote)[::2]) if quote in inside else inside

    @property
    def _free_escape(self) -> str:
        """The escape, if it can hide a delimiter or a line end outside quotes."""
        return self.escape if self.escape_unquoted else ""

    @cached_property
    def _marks(self) -> bytes:
        return (self.quote + self._free_escape).encode()

    @property
    def _opening(self) -> str:
        """A quote at the start of a field. Put first, the quote is found by a fast search."""
        quote, before = re.escape(self.quote), re.escape(self.delimiter + self.line_ends)
        return f"{quote}(?<![^{before}]{quote})" if quote else "(?!)"

    @property
    def _inside(self) -> str:
        if not self.quote:
            return ""
        quote, escape = re.escape(self.quote), re.escape(self.escape)
        run = f"[^{quote}{escape}]*+"
        return run + _repeat(quote * 2 + run, escape and f"{escape}.{run}")

    @property
    def _settled(self) -> str:
        """The part of a row whose meaning no later byte can change."""
        quote, escape = re.escape(self.quote), re.escape(self._free_escape)
        ends = re.escape(self.line_ends)
        run = _bytes_but(self.quote + self._free_escape + self.line_ends) + "*+"
        # An escape right after a closing quote is data, as is a quote after an escaped delimiter.
        return run + _repeat(
            quote and f"{self._opening}{self._inside}{quote}(?=.){escape and escape + '?+'}{run}",
            quote and f"{quote}(?<=[^{re.escape(self.delimiter)}{ends}]{quote}){run}",
            escape and f"{escape}.(?=.){quote and quote + '?+'}{run}",
        )

    @property
    def _end(self) -> str:
        return r"\n|\r\n|\r(?=.)" if "\r" in self.line_ends else r"\n"

    @cached_property
    def _row(self) -> re.Pattern[bytes]:
        return re.compile(f"(?s)(?=.){self._settled}(?:{self._end}|.*)".encode())

    @cached_property
    def _row_state(self) -> re.Pattern[bytes]:
        unsettled = f"(?:(?P<quote>{self._opening}){self._inside})?(?P<rest>.*)"
        return re.compile(f"(?s){self._settled}(?:(?P<end>{self._end})|{unsettled})".encode())

    @cached_property
    def _hidden(self) -> re.Pattern[bytes]:
        escaped = self._free_escape and f"|{re.escape(self.escape)}."
        return re.compile(f"(?s){self._opening}{self._inside}.?{escaped}".encode())

    @cached_property
    def _quoted_field(self) -> re.Pattern[str]:
        quote, delimiter = re.escape(self.quote), re.escape(self.delimiter)
        opening = f"{quote}(?<![^{delimiter}]{quote})" if quote else "(?!)"
        return re.compile(f"(?s){opening}(?P<inside>{self._inside})(?P<close>.?)")

    @cached_property
    def _quoted_or_escaped_field(self) -> re.Pattern[str]:
        delimiter, escape = re.escape(self.delimiter), re.escape(self.escape)
        run = f"[^{delimiter}{escape}]*+"
        rest = _repeat(f"{escape}.?{run}") if self.escape_unquoted else f"[^{delimiter}]*+"
        unquoted = f"(?<![^{delimiter}]){run}(?={escape}){rest}"
        return re.compile(f"{self._quoted_field.pattern}|{unquoted}")

    @cached_property
    def _spark_escape(self) -> re.Pattern[str]:
        return re.compile(rf"\\(?:[\\{re.escape(self.quote)}]|\Z)")

    @cached_property
    def _escapes_inside(self) -> re.Pattern[str]:
        quote = re.escape(self.quote)
        return re.compile(f"(?:{re.escape(self.escape)}|{quote}(?={quote}))({self._special})")

    @cached_property
    def _escapes_outside(self) -> re.Pattern[str]:
        special = self._special if self.escape_unquoted else re.escape(self.quote) or "(?!)"
        return re.compile(f"{re.escape(self.escape)}({special})")

    @property
    def _special(self) -> str:
        """What can be escaped. Before anything else, as in a Windows path, an escape is data."""
        return rf"[{re.escape(self.delimiter + self.quote + self.escape)}\r\n]"


def _unescaped(escapes: re.Pattern[str], row: str, start: int, stop: int) -> str:
    """A part of a row without its escapes. The pattern matches one, and captures what follows."""
    parts = []
    while stop - start > LONG_FIELD:
        pieces = escapes.split(row[start : (start := start + LONG_FIELD)])
        if pieces[-1]:  # Its last character may be an escape for the next part's first.
            pieces[-1], start = pieces[-1][:-1], start - 1
        parts.append("".join(pieces))
    return "".join([*parts, "".join(escapes.split(row[start:stop]))])


_QUOTING_OPTIONS = (
    "pass format=Csv(escape='\\\\') if a backslash escapes quotes, "
    "or Csv(quote=None) if quotes are data"
)
UNCLOSED = f"a quote is never closed; the file may be cut short, or else {_QUOTING_OPTIONS}"
