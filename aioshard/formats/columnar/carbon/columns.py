"""A top-level column from its chunks, with the arrays, structs and maps in it.

Parents have no null flag. Writers store a null array as one null element, a null map as one entry
of nulls and a null struct as null members, so those are read as null.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from aioshard.errors import CorruptError
from aioshard.formats.columnar.carbon import arrays, strings
from aioshard.formats.columnar.carbon.errors import unsupported
from aioshard.formats.columnar.carbon.numbers import decode_numbers
from aioshard.formats.columnar.carbon.pages import Chunk, Page
from aioshard.formats.columnar.carbon.schema import Column

_BYTE_STRINGS = (pa.string(), pa.binary(), pa.date32())


def decode_column(
    column: Column, chunks: Mapping[int, Chunk], page_rows: Sequence[int]
) -> pa.ChunkedArray:
    if not page_rows:
        return pa.chunked_array([pa.nulls(0, column.type)])
    with np.errstate(all="ignore"):  # Overflow is expected in the slots of nulls.
        if column.children or column.type in _BYTE_STRINGS:
            return pa.chunked_array(_decode(column, chunks, page_rows, nested=False))
        pages = chunks[column.chunks.start].pages
        return pa.chunked_array([decode_numbers(column, pages, page_rows)])


def _decode(
    column: Column, chunks: Mapping[int, Chunk], counts: Sequence[int], nested: bool
) -> list[pa.Array]:
    """An array for each page, given the number of entries in each."""
    kind, chunk = column.type, chunks[column.chunks.start]
    pages = list(zip(chunk.pages, counts, strict=True))
    if (nested or column.children) and any(page.descriptor is None for page in chunk.pages):
        raise unsupported("nested columns in byte pages (from before 1.5)")
    if pa.types.is_struct(kind):
        for page, count in pages:
            page.entries(count, 2)  # Read only to check the count.
        members = [_decode(child, chunks, counts, nested=True) for child in column.children]
        return [_structs(kind, page_members) for page_members in zip(*members, strict=True)]
    if column.children:
        offsets = [_offsets(page, count) for page, count in pages]
        totals = [int(page_offsets[-1]) for page_offsets in offsets]
        elements = _decode(column.children[0], chunks, totals, nested=True)
        return [_lists(kind, *pair) for pair in zip(offsets, elements, strict=True)]
    dictionary = strings.parse_dictionary(kind, chunk)
    if pa.types.is_date(kind):
        return [strings.decode_dates(page, count) for page, count in pages]
    if kind in _BYTE_STRINGS:
        return [strings.decode_strings(kind, page, count, dictionary) for page, count in pages]
    if pa.types.is_decimal(kind):
        return [strings.decode_tagged_decimals(kind, page, count) for page, count in pages]
    return [decode_numbers(column, [page], [count], nested=True) for page, count in pages]


def _offsets(page: Page, count: int) -> arrays.Values:
    sizes, firsts = page.entries(count, 8).view(">u4").reshape(count, 2).T
    offsets = np.append(0, sizes.cumsum(dtype=np.int64))
    if offsets[-1] >= 1 << 31 or ((firsts != offsets[:-1]) & (sizes > 0)).any():
        raise CorruptError("the arrays in a page do not follow one another")
    return offsets


def _structs(kind: pa.DataType, members: Sequence[pa.Array]) -> pa.Array:
    nulls = np.logical_and.reduce([arrays.nulls_of(member) for member in members])
    return pa.Array.from_buffers(kind, len(nulls), [arrays.validity(nulls)], children=members)


def _lists(kind: pa.DataType, offsets: arrays.Values, elements: pa.Array) -> pa.Array:
    nulls = None
    if elements.null_count:
        nulls = np.diff(offsets) == 1
        nulls[nulls] = arrays.nulls_of(elements)[offsets[:-1][nulls]]
        # The placeholder entries must go, since Arrow allows no null key even under a null map.
        kept = np.ones(len(elements), np.bool_)
        kept[offsets[:-1][nulls]] = False
        elements = elements.filter(arrays.fixed(pa.bool_(), kept))
        offsets = offsets - np.append(0, nulls.cumsum())
    if pa.types.is_map(kind):
        keys, values = elements.flatten()
        if keys.null_count:
            raise CorruptError("a map has a null key")
        elements = pa.StructArray.from_arrays(
            [keys, values], fields=[kind.key_field, kind.item_field]
        )
    buffers = [arrays.validity(nulls), pa.py_buffer(offsets.astype(np.int32))]
    return pa.Array.from_buffers(kind, len(offsets) - 1, buffers, children=[elements])
