"""Turns values into text, including those that JSON has no type for."""

import base64
import json
from datetime import date, time
from decimal import Decimal
from typing import Any


def _jsonable(value: object) -> object:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal):
        return format(value, "f")
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _with_text_keys(value: object) -> object:
    if isinstance(value, dict):
        return {
            k if isinstance(k, str | int | float | None) else _jsonable(k): _with_text_keys(item)
            for k, item in value.items()
        }
    return list(map(_with_text_keys, value)) if isinstance(value, list | tuple) else value


# Not msgspec's encoder, which would turn NaN into null.
_to_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, default=_jsonable).encode


def as_json(values: list[Any]) -> list[str]:
    try:
        return list(map(_to_json, values))
    except TypeError:  # A map's keys may be dates or decimals.
        return list(map(_to_json, map(_with_text_keys, values)))


def as_field(value: object) -> str:
    """A value as a CSV or TSV field: as in JSON, but text has no quotes and null is empty."""
    if value is None:
        return ""
    if isinstance(value, str):
        return value
    if type(value) is int:
        return str(value)
    if isinstance(value, int | float | list | tuple | dict):
        return as_json([value])[0]
    return as_field(_jsonable(value))
