"""Shows records that have columns as a table, for a person at a terminal."""

from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from aioshard.cli.values import as_field

_LONGEST = 60  # Characters of one value.
_NARROWEST = 8  # Characters of a column. Columns that would be narrower are left out.
_MOST_ITEMS = 20  # Of a list or an array, which is more than can be shown.


def has_columns(records: list[Any]) -> bool:
    kinds = set(map(type, records))
    return kinds == {dict} and any(records)


def show_table(rows: list[dict[Any, Any]]) -> None:
    console = Console()
    names = list(dict.fromkeys(name for row in rows for name in row))
    shown = names[: max(1, console.width // (_NARROWEST + 3))]
    table = Table()
    for name in shown:
        table.add_column(_cell(str(name)), overflow="ellipsis")
    for row in rows:
        table.add_row(*(_cell(_shortened(row[name])) if name in row else "" for name in shown))
    console.print(table)
    if hidden := names[len(shown) :]:
        console.print(Text(f"More columns: {', '.join(_cell(str(n)).plain for n in hidden)}"))


def _cell(text: str) -> Text:
    """One short line. Data must not reach the terminal as markup or as control characters."""
    escaped = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[: _LONGEST + 1])
    return Text(
        escaped if len(escaped) <= _LONGEST else escaped[: _LONGEST - 1] + "…", no_wrap=True
    )


def _shortened(value: Any) -> str:
    if isinstance(value, bytes):
        return ascii(value) if len(value) <= _MOST_ITEMS else f"<{len(value):,} bytes>"
    if getattr(value, "ndim", 0):
        return f"<{value.dtype} array {'×'.join(map(str, value.shape))}>"
    if isinstance(value, list):
        value = value[: _MOST_ITEMS * 2]
    return "null" if value is None else as_field(value)
