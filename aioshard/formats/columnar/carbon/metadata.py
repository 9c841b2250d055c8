"""Reading the header and the footer, neither of which states its length."""

from collections.abc import Generator
from itertools import pairwise
from typing import NamedTuple

from aioshard.errors import CorruptError
from aioshard.formats.columnar import thrift
from aioshard.formats.columnar.base import Range
from aioshard.formats.columnar.carbon.errors import unsupported
from aioshard.formats.columnar.thrift import Struct, get, get_list

MAX_PAGE_ROWS = 1 << 16  # Writers stop at 32,000, and a row id has 16 bits.
_GUESS = 16 << 10
_SECOND_GUESS = 1 << 20
_MAX_METADATA = 256 << 20
_POINTER = 8  # The file ends with the footer's offset.
_VERSION_3 = b"\x15\x06"


class HeaderAndFooter(NamedTuple):
    header: Struct
    footer: Struct
    body: Range


class Blocklet(NamedTuple):
    rows: int
    bounds: list[int]
    """Where each chunk starts, and where the last one stops."""
    metadata_sizes: list[int]
    pages: int
    page_rows: list[int]
    """Empty in files from before 1.6."""


def read_metadata(size: int) -> Generator[list[Range], list[bytes], HeaderAndFooter]:
    if size <= _POINTER:
        raise CorruptError(f"{size} bytes are too few for a CarbonData file")
    if size <= 2 * _GUESS:
        head = tail = (yield [(0, size)])[0]
    else:
        head, tail = yield [(0, _GUESS), (size - _GUESS, size)]

    if not head.startswith(_VERSION_3):
        raise (yield from _explain_other_start(head, tail, size))
    header, header_size = yield from _read_struct(0, size, head)
    if not get(header, 3, bool, True):
        raise unsupported("streaming files, which have no footer")
    footer, footer_start = yield from _read_footer(tail, size)
    return HeaderAndFooter(header, footer, (header_size, footer_start))


def parse_blocklets(metadata: HeaderAndFooter, chunks: int) -> list[Blocklet]:
    blocklets = [_blocklet(info, chunks) for info in get_list(metadata.footer, 4, dict)]
    start, stop = metadata.body
    bounds = [start, *(bound for blocklet in blocklets for bound in blocklet.bounds), stop]
    if any(left > right for left, right in pairwise(bounds)):
        raise CorruptError("the footer's offsets are out of order, or outside the file")
    if sum(blocklet.rows for blocklet in blocklets) != get(metadata.footer, 1, int):
        raise CorruptError("the footer's row count is not the sum of its blocklets'")
    return blocklets


def check_page_rows(page_rows: list[int], blocklet: Blocklet) -> None:
    if (
        len(page_rows) != blocklet.pages
        or sum(page_rows) != blocklet.rows
        or not all(0 <= rows <= MAX_PAGE_ROWS for rows in page_rows)
    ):
        raise CorruptError("the row counts of the pages do not fit their blocklet's")


def _blocklet(info: Struct, chunks: int) -> Blocklet:
    bounds = [*get_list(info, 2, int), get(info, 5, int)]
    sizes = get_list(info, 3, int)
    if not chunks == len(sizes) == len(bounds) - 1:
        raise CorruptError("the header and the footer differ on the number of columns")
    for size, (start, stop) in zip(sizes, pairwise(bounds), strict=True):
        if not 0 < size <= stop - start:
            raise CorruptError("a column's metadata is larger than its chunk")
    rows, pages = get(info, 1, int), get(info, 6, int, 1)
    if not 0 <= rows <= pages * MAX_PAGE_ROWS or pages > min(sizes):
        raise CorruptError(f"a blocklet claims {rows} rows in {pages} pages")
    blocklet = Blocklet(rows, bounds, sizes, pages, get_list(info, 7, int))
    if blocklet.page_rows:
        check_page_rows(blocklet.page_rows, blocklet)
    return blocklet


def _read_footer(tail: bytes, size: int) -> Generator[list[Range], list[bytes], tuple[Struct, int]]:
    start, stop = int.from_bytes(tail[-_POINTER:]), size - _POINTER
    if start >= stop:
        raise CorruptError("the file is cut short or damaged: it ends with no footer's offset")
    known = tail[start - size : -_POINTER] if size - start <= len(tail) else b""
    footer, footer_size = yield from _read_struct(start, stop, known)
    if start + footer_size != stop:
        raise CorruptError("the file is cut short or damaged: its footer is not at its end")
    return footer, start


def _read_struct(
    start: int, stop: int, known: bytes
) -> Generator[list[Range], list[bytes], tuple[Struct, int]]:
    """Reads in growing steps, so that a damaged offset does not fetch the whole file."""
    room = min(stop - start, _MAX_METADATA)
    while True:
        try:
            return thrift.parse(known)
        except thrift.TruncatedError as error:
            if error.needed > room:
                raise
        wanted = min(room, max(_SECOND_GUESS, 8 * len(known)))
        known += (yield [(start + len(known), start + wanted)])[0]


def _explain_other_start(
    head: bytes, tail: bytes, size: int
) -> Generator[list[Range], list[bytes], Exception]:
    """Versions 1 and 2 have no header, and give their number in the footer."""
    try:
        footer, _ = yield from _read_footer(tail, size)
        if get_list(footer, 3, dict) and get(footer, 1, int) in (1, 2) and get(footer, 2, int) >= 0:
            return unsupported(f"format version {footer[1]}; only version 3 can be read")
    except CorruptError:
        pass
    try:
        header, _ = thrift.parse(head)
        if get_list(header, 2, dict) and get(header, 1, int) != 3:
            return unsupported(f"format version {header[1]}; only version 3 can be read")
    except CorruptError:
        pass
    return CorruptError("this does not start as a CarbonData file does")
