"""The built-in record formats. Pass an instance as `format=` to give it options."""

from aioshard.formats.jsonl import Jsonl
from aioshard.formats.lines import ByteLines
from aioshard.formats.text import Text, Tsv

__all__ = ["ByteLines", "Jsonl", "Text", "Tsv"]
