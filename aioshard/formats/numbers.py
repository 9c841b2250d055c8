"""Text files of whole numbers, as indexes and line lists are."""

import codecs
import re
from collections.abc import Iterator

import msgspec

from aioshard.arguments import KIB

_STEP = 64 * KIB  # Bytes parsed at a time, so that their numbers stay in the CPU's cache.
_TO_COMMAS = bytes.maketrans(b"\n\t ", b",,,")
_TO_SPACES = bytes.maketrans(b"\t", b" ")
_parse_array = msgspec.json.Decoder(list[int]).decode
_NUMBER = re.compile(rb"[-+]?[0-9]{1,19}")


def plain_text(data: bytes) -> bytes:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace").encode()
    return data.removeprefix(codecs.BOM_UTF8)


def number_rows(data: bytes, width: int) -> Iterator[list[int]]:
    """The numbers of a few thousand lines at a time. Raises `ValueError` with the line at fault."""
    data, low, line = plain_text(data), 0, 1
    while low < len(data):
        high = data.find(b"\n", low + _STEP) + 1 or len(data)
        part = data[low:high]
        lines = part.count(b"\n") + (not part.endswith(b"\n"))
        yield _parse_as_json(part.rstrip(), lines, width) or _parse_by_line(part, width, line)
        low, line = high, line + lines


def _parse_as_json(part: bytes, lines: int, width: int) -> list[int] | None:
    """Several times as fast as `int`. `None` if the spacing is irregular."""
    if lines * width > len(part):
        return None
    gaps = (b" " * (width - 1) + b"\n") * lines
    if b"\r" in part:
        part = part.replace(b"\r\n", b"\n")
    if part.translate(_TO_SPACES, b"0123456789") != gaps[:-1]:
        return None
    try:
        return _parse_array(b"[%s]" % part.translate(_TO_COMMAS))
    except msgspec.DecodeError:
        return None


def _parse_by_line(part: bytes, width: int, first_line: int) -> list[int]:
    numbers: list[int] = []
    for number, line in enumerate(part.splitlines(), first_line):
        fields = line.split()
        if fields and not (len(fields) == width and all(map(_NUMBER.fullmatch, fields))):
            wanted = "a whole number" if width == 1 else f"{width} whole numbers"
            raise ValueError(f"line {number} is not {wanted}")
        numbers += map(int, fields)
    return numbers
