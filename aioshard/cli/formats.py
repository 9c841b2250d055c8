"""Makes a format from its name and `KEY=VALUE` options."""

import csv
import dataclasses
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Literal, get_args, get_origin, get_type_hints

import typer

from aioshard import Shard
from aioshard.formats.auto import AutoFormat, detect_format, without_indexes
from aioshard.formats.base import Format
from aioshard.formats.registry import check_format

SOURCE_FLAG, TARGET_FLAG = "--format-option", "--target-format-option"

_BOOLEANS = {"true": True, "false": False}
ESCAPES = {"\\t": "\t", "\\n": "\n", "\\r": "\r"}
"""Whole values that stand for a character which is hard to type. No other backslash is special."""


def source_format(
    name: str, pairs: list[str] | None, list_shards: Callable[[], list[Shard]]
) -> Format[Any] | str:
    """The value for `format=`. The shards are listed only if options need their format."""
    if not pairs:
        return name
    found = (
        detect_format(without_indexes(list_shards(), None))
        if name == "auto"
        else check_format(name)
    )
    if any(pair.startswith("escape_formulas=") for pair in pairs):
        # Ignoring it would leave the user to think that the output is safe.
        reason = f"escape_formulas is for writing; give it to reshard with {TARGET_FLAG}."
        raise typer.BadParameter(reason, param_hint=SOURCE_FLAG)
    return with_options(found, pairs, SOURCE_FLAG)


def with_options(format: Format[Any], pairs: list[str], flag: str) -> Format[Any]:
    """A copy of `format` with these options. Each value is read as its field's type."""
    is_unnamed = isinstance(format, AutoFormat)
    base: Any = check_format(format.name) if is_unnamed else format
    types = option_types(base)
    try:
        values = {}
        for pair in pairs:
            key, equals, text = pair.partition("=")
            if not equals:
                raise ValueError(f"{pair!r} must be KEY=VALUE")
            if key not in types:
                raise ValueError(f"there is no key {key!r}")
            values[key] = _value(key, text, types[key])
        changed: Format[Any] = dataclasses.replace(base, **values)
    except (ValueError, TypeError, csv.Error) as error:
        keys = f"has the keys {', '.join(types)}" if types else "has no options"
        hint = "; no suffix names the format, so name another with --format" if is_unnamed else ""
        raise typer.BadParameter(f"{error}; {base.name} {keys}{hint}.", param_hint=flag) from None
    return changed


def option_types(format: Format[Any]) -> dict[str, Any]:
    if not dataclasses.is_dataclass(format):
        return {}
    hints = get_type_hints(type(format))
    return {field.name: hints[field.name] for field in dataclasses.fields(format) if field.init}


def _value(key: str, text: str, hint: Any) -> object:
    is_union = get_origin(hint) not in (None, Literal, Sequence, list, tuple)
    kinds = get_args(hint) if is_union else (hint,)
    if type(None) in kinds and text.lower() == "none":
        return None
    if bool in kinds and text.lower() in _BOOLEANS:
        return _BOOLEANS[text.lower()]
    for number in int, float:
        if number in kinds:
            with suppress(ValueError):
                return number(text)
    origins: set[object] = set(map(get_origin, kinds))
    if origins & {Sequence, list, tuple}:
        return tuple(next(csv.reader([text], strict=True)))
    if str in kinds or Literal in origins:
        return ESCAPES.get(text, text)
    for kind, wanted in (bool, "true or false"), (int, "a whole number"), (float, "a number"):
        if kind in kinds:
            raise ValueError(f"{key} must be {wanted}, not {text!r}")
    raise ValueError(f"{key} can be given only in Python")
