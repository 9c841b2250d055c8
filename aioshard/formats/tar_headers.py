"""The fields of tar headers: v7, ustar, GNU and PAX. A `ValueError` says what is wrong with one."""

from zlib import adler32

BLOCK = 512

_USTAR = (
    b"ustar\0"  # GNU's magic ends in a space, and its headers have times in the prefix's place.
)
_BLANK_CHECKSUM = sum(b" " * 8)


def is_header(block: bytes) -> bool:
    """Whether the block's checksum is right."""
    field = block[148:156]
    try:
        declared = _octal(field)
    except ValueError:
        return False
    # Adler-32's low half is the sum of the bytes, as long as that stays below 65,521.
    total = (adler32(block[:256], 0) & 0xFFFF) + (adler32(block[256:], 0) & 0xFFFF)
    total += _BLANK_CHECKSUM - sum(field)
    # Some old writers add the bytes up as signed numbers.
    return declared == total or declared == total - 256 * sum(byte > 127 for byte in block)


def size_in(header: bytes) -> int:
    field = header[124:136]
    try:
        return int.from_bytes(field[1:]) if field[0] == 0x80 else _octal(field)
    except ValueError:
        raise ValueError("a tar header's size is no number") from None


def name_in(header: bytes) -> bytes:
    name = until_nul(header[:100])
    if header[345] and header.startswith(_USTAR, 257):
        return until_nul(header[345:500]) + b"/" + name
    return name


def pax_records(data: bytes) -> dict[bytes, bytes]:
    """Each is `length key=value` and LF. The length counts it all, so a value may hold an LF."""
    records, at = {}, 0
    while at < len(data) and data[at]:
        digits = data[at : at + 20].partition(b" ")[0]
        end = at + int(digits) if digits.isdigit() else at
        key, equals, value = data[at + len(digits) + 1 : end].partition(b"=")
        if not equals or end > len(data) or not value.endswith(b"\n"):
            raise ValueError("a PAX header is malformed")
        records[key], at = value[:-1], end
    if (size := records.get(b"size")) and not (size.isdigit() and len(size) <= 20):
        raise ValueError("a PAX header's size is no number")
    return records


def until_nul(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _octal(field: bytes) -> int:
    digits = field.partition(b"\0")[0].strip() or b"0"
    if not digits.isdigit():  # `int` would also take a sign.
        raise ValueError(digits)
    return int(digits, 8)
