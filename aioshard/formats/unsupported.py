"""Files that aioshard does not read. It recognises them to give a clear error."""

import re

from aioshard.errors import SpecError

_TO_CSV = "save it as CSV"
_CONVERT = "convert it to JSON Lines, CSV or another format that aioshard reads"
_PACK = "pack such files as tar"
_MEDIA = (
    rb"RIFF.{4}(?:WAVE|WEBP|AVI )|fLaC[\0\x80]|OggS\0|ID3[\x02-\x04]\0|\0\0..ftyp|\x1aE\xdf\xa3"
)

_POINTER_START = b"version https://git-lfs.github.com/spec/v1"
_POINTER = re.compile(
    re.escape(_POINTER_START) + rb"\r?\n(?:ext-.*\n)*oid sha256:[0-9a-f]{64}\r?\nsize \d+\s*"
)
_LONGEST_POINTER = 1024
POINTER_SIZES = range(124, 144)
"""The sizes of Git LFS pointers without extensions."""

# Text may start with `ORC` too, so a signature of letters needs a control character after it.
_FORMATS = [
    ("an ORC file", _CONVERT, (".orc",), rb"ORC.{0,8}?[\0-\x08\x0e-\x1a]"),
    ("an Avro file", _CONVERT, (".avro",), rb"Obj\x01"),
    ("a Hadoop SequenceFile", _CONVERT, (".seq", ".sequencefile"), rb"SEQ[\x04-\x06]"),
    ("an Excel file", _TO_CSV, (".xlsx", ".xlsm", ".xlsb", ".xls"), rb"\xd0\xcf\x11\xe0"),
    ("a zip archive, or an Excel file", f"unpack it, or {_TO_CSV}", (".zip",), rb"PK\x03\x04"),
    ("an encrypted Parquet file", "decrypt it with pyarrow", (), rb"PARE.{0,8}?[\0-\x08]"),
    ("a Feather V1 file", "write it again with pyarrow", (), rb"FEA1.{0,8}?[\0-\x08]"),
    ("a NumPy array", _CONVERT, (), rb"\x93NUMPY"),
    ("an HDF5 file", _CONVERT, (), rb"\x89HDF\r\n"),
    ("a NetCDF file", _CONVERT, (), rb"CDF[\x01\x02\x05]\0"),
    ("a SQLite database", _CONVERT, (), rb"SQLite format 3\0"),
    ("a DuckDB database", _CONVERT, (), rb".{8}DUCK.\0\0\0"),
    ("a Python pickle", _CONVERT, (), rb"\x80(?:[\x04\x05]\x95|[\x02\x03][]})(cX\x8a])"),
    ("a safetensors file", _CONVERT, (), rb'.{4}\0{4}\{"'),
    ("an R data file", _CONVERT, (), rb"RD[XA][23]\n"),
    ("a PDF document", _CONVERT, (), rb"%PDF-\d\.\d\s"),
    ("a PNG image", _PACK, (), rb"\x89PNG\r\n"),
    ("a JPEG image", _PACK, (), rb"\xff\xd8\xff"),
    ("a GIF image", _PACK, (), rb"GIF8[79]a.{0,6}?[\0-\x08]"),
    ("a TIFF image", _PACK, (), rb"II\*\0|MM\0\*"),
    ("an audio, video or image file", _PACK, (), _MEDIA),
    ("a 7z or RAR archive", "unpack it", (), rb"7z\xbc\xaf'\x1c|Rar!\x1a\x07"),
    ("an LZO or .Z file", "decompress it", (), rb"\x89LZO\0|\x1f\x9d"),
    ("a file encrypted by OpenSSL", "decrypt it", (), rb"Salted__.{0,7}?[\0-\x08\x80-\xff]"),
    ("a compiled program", "leave it out", (), rb"\x7fELF"),
]
SIGNATURES = re.compile(b"|".join(b"(%s)" % each[3] for each in _FORMATS), re.DOTALL)
_BY_SUFFIX = {suffix: index for index, each in enumerate(_FORMATS) for suffix in each[2]}


def refuse_by_suffix(suffix: str, url: str) -> None:
    if suffix in _BY_SUFFIX:
        raise _refusal(_BY_SUFFIX[suffix], url)


def refuse_by_signature(head: bytes, url: str) -> None:
    if match := SIGNATURES.match(head):
        raise _refusal((match.lastindex or 1) - 1, url)


def may_be_pointer(head: bytes) -> bool:
    """Whether more bytes are needed to tell that this is, or is not, a Git LFS pointer."""
    return len(head) < _LONGEST_POINTER and _POINTER_START.startswith(head[: len(_POINTER_START)])


def is_pointer(head: bytes) -> bool:
    return _POINTER.fullmatch(head) is not None


def refuse_pointer(head: bytes, url: str) -> None:
    if is_pointer(head):
        raise SpecError(
            "this is a Git LFS pointer, not the file that it stands for; run `git lfs pull` in "
            "the repository",
            url=url,
        )


def _refusal(index: int, url: str) -> SpecError:
    what, advice, _, _ = _FORMATS[index]
    return SpecError(
        f"this is {what}, which aioshard does not read; {advice}, or take its bytes with "
        "format='whole'",
        url=url,
    )
