"""Rows that were deleted after a file was written, as `.deletedelta` files list them."""

from collections.abc import Mapping, Sequence
from typing import Annotated

import msgspec
import numpy as np

from aioshard.errors import CorruptError
from aioshard.formats.columnar.carbon.arrays import Mask, Values
from aioshard.formats.columnar.carbon.errors import unsupported
from aioshard.formats.columnar.carbon.metadata import MAX_PAGE_ROWS, Blocklet

Deleted = dict[int, Values]
"""For each page of a blocklet that has any: its deleted rows, distinct and ascending."""


class _PageDelta(msgspec.Struct, rename="camel"):
    id: Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,9}$")]
    page_id: Annotated[int, msgspec.Meta(ge=0)]
    deleted_rows: list[Annotated[int, msgspec.Meta(ge=0, lt=MAX_PAGE_ROWS)]]


class _Delta(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    block_name: str
    blocklet_details_map: dict[str, _PageDelta] | None = None
    blocklet_details: list[_PageDelta] | None = None  # Before 2.0.


def find_deleted(
    file_name: str, deltas: Mapping[str, bytes], blocklets: Sequence[Blocklet]
) -> dict[int, Deleted]:
    """Deleted rows by blocklet. A delta has its data file's name up to the last hyphen."""
    block = file_name.rpartition("-")[0]
    if deltas and not block.startswith("part-"):
        raise unsupported("deleted rows (.deletedelta files) beside a renamed data file")
    quoted = msgspec.json.encode(block.encode(errors="replace").decode())
    found: dict[int, Deleted] = {}
    for name, data in deltas.items():
        if name.rpartition("-")[0] != block and quoted not in data:
            continue
        for page in _pages(name, data, block):
            number = int(page.id)
            if number >= len(blocklets) or page.page_id >= blocklets[number].pages:
                raise CorruptError(f"{name} deletes rows of a page that the file does not have")
            if page.deleted_rows:
                deleted = found.setdefault(number, {})
                earlier = deleted.get(page.page_id, page.deleted_rows)
                deleted[page.page_id] = np.union1d(earlier, page.deleted_rows)
    for number, deleted in found.items():
        blocklet = blocklets[number]
        _check(deleted, blocklet.page_rows or [blocklet.rows] * blocklet.pages)
        if count_deleted(deleted) > blocklet.rows:
            raise CorruptError("a .deletedelta file deletes more rows than a blocklet has")
    return found


def count_deleted(deleted: Deleted) -> int:
    return sum(map(len, deleted.values()))


def live_rows(deleted: Deleted, page_rows: Sequence[int]) -> Mask:
    _check(deleted, page_rows)
    starts = np.cumsum([0, *page_rows])
    kept = np.ones(starts[-1], np.bool_)
    for page, rows in deleted.items():
        kept[starts[page] + rows] = False
    return kept


def _check(deleted: Deleted, page_rows: Sequence[int]) -> None:
    if any(rows[-1] >= page_rows[page] for page, rows in deleted.items()):
        raise CorruptError("a .deletedelta file deletes a row past the end of its page")


def _pages(name: str, data: bytes, block: str) -> list[_PageDelta]:
    try:
        delta = msgspec.json.decode(data, type=_Delta)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise CorruptError(f"cannot tell which rows {name} deletes: {error}") from error
    if delta.block_name != block:
        raise CorruptError(f"{name} is named after this file, but deletes rows of another")
    if delta.blocklet_details_map is None and delta.blocklet_details is None:
        raise CorruptError(f"cannot tell which rows {name} deletes: it has no list of them")
    return [*(delta.blocklet_details_map or {}).values(), *(delta.blocklet_details or ())]
