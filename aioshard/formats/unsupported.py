"""Formats that aioshard does not read. It recognises them to give a clear error."""

import re

from aioshard.errors import SpecError

_TO_CSV = "save it as CSV"
_CONVERT = "convert it to JSON Lines, CSV or another format that aioshard reads"

# Text may start with `ORC` too, so a signature of letters needs a control character after it.
_FORMATS = [
    ("an ORC file", _CONVERT, (".orc",), rb"ORC.{0,8}?[\0-\x08\x0e-\x1a]"),
    ("an Avro file", _CONVERT, (".avro",), rb"Obj\x01"),
    ("a Hadoop SequenceFile", _CONVERT, (".seq", ".sequencefile"), rb"SEQ[\x04-\x06]"),
    ("an Excel file", _TO_CSV, (".xlsx", ".xlsm", ".xlsb", ".xls"), rb"\xd0\xcf\x11\xe0"),
    ("a zip archive, or an Excel file", f"unpack it, or {_TO_CSV}", (".zip",), rb"PK\x03\x04"),
]
SIGNATURES = re.compile(b"|".join(b"(%s)" % each[3] for each in _FORMATS), re.DOTALL)
_BY_SUFFIX = {suffix: index for index, each in enumerate(_FORMATS) for suffix in each[2]}


def refuse_by_suffix(suffix: str, url: str) -> None:
    if suffix in _BY_SUFFIX:
        raise _refusal(_BY_SUFFIX[suffix], url)


def refuse_by_signature(head: bytes, url: str) -> None:
    if match := SIGNATURES.match(head):
        raise _refusal((match.lastindex or 1) - 1, url)


def _refusal(index: int, url: str) -> SpecError:
    what, advice, _, _ = _FORMATS[index]
    return SpecError(
        f"this is {what}, which aioshard does not read; {advice}, or take its bytes with "
        "format='whole'",
        url=url,
    )
