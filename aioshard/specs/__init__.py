"""Specs as text. Nothing here looks at a store: `aioshard.ls` does that."""

from aioshard.specs.numbered import parse, parse_name
from aioshard.specs.patterns import expand

__all__ = ["expand", "parse", "parse_name"]
