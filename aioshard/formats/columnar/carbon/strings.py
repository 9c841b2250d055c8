"""Pages of byte strings, which hold text, binary values, dates and nested decimals."""

import struct
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from aioshard.errors import CorruptError
from aioshard.formats.columnar.carbon import arrays
from aioshard.formats.columnar.carbon.arrays import Mask, Values
from aioshard.formats.columnar.carbon.compressors import (
    Octets,
    decompress,
    max_page_size,
    too_large,
)
from aioshard.formats.columnar.carbon.descriptors import parse_descriptor
from aioshard.formats.columnar.carbon.pages import DIRECT, LONG_LENGTHS, Chunk, Page
from aioshard.formats.columnar.thrift import get, get_list

_NULL_MARKER = np.frombuffer(b"@NU#LL$!", np.uint8)
_NULL_KEY = 1
_KEY_WIDTH = 3
_EPOCH_KEY = 1_073_741_823
_LONG_VALUE_ROLE = 8
_STORAGE_LENGTH_WIDTHS = {0: 2, 15: 2, 18: 4, 19: 4}


class Strings(NamedTuple):
    """Strings still in their page's bytes, where each follows its length."""

    data: Octets
    starts: Values
    lengths: Values

    def nulls(self, empty_is_null: bool) -> Mask:
        nulls: Mask = (self.lengths == 0) & empty_is_null
        suspects = np.flatnonzero(self.lengths == len(_NULL_MARKER))
        for place, byte in enumerate(_NULL_MARKER):
            if len(suspects):
                suspects = suspects[self.data[self.starts[suspects] + place] == byte]
        nulls[suspects] = True
        return nulls

    def take(self, kind: pa.DataType, positions: Values, nulls: Mask) -> pa.Array:
        # Seen as an array, the lengths are its even values and the strings its odd ones.
        offsets = np.zeros(2 * len(self.starts) + 1, np.int32)
        offsets[1::2] = self.starts
        offsets[2::2] = self.starts + self.lengths
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self.data)]
        both = pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)
        taken = arrays.take(both, 2 * positions + 1, nulls)
        return arrays.checked(taken.view(kind), "a string is not UTF-8")


class Dictionary(NamedTuple):
    values: Strings
    nulls: Mask
    positions: Values
    """By key: where its value is, or -1."""
    stored_size: int


def parse_dictionary(kind: pa.DataType, chunk: Chunk) -> Dictionary | None:
    if not chunk.dictionary:
        return None
    descriptors = get_list(get(chunk.dictionary, 1, dict), 2, bytes)
    if not descriptors or kind not in (pa.string(), pa.binary()):
        raise CorruptError("a local dictionary lacks its descriptor, or is not one of strings")
    compressor = chunk.pages[0].compressor
    bitmap = decompress(compressor, get(chunk.dictionary, 3, bytes), 256**_KEY_WIDTH // 8)
    is_key = np.unpackbits(bitmap, bitorder="little").view(np.bool_)
    count = int(np.count_nonzero(is_key))
    width = 4 if parse_descriptor(descriptors[0]).role == _LONG_VALUE_ROLE else 2
    stored = get(chunk.dictionary, 2, bytes)
    values = _split(decompress(compressor, stored, _most(count, width)), count, width)
    positions = np.full(len(is_key) + _NULL_KEY + 2, -1, np.int32)
    positions[np.flatnonzero(is_key)] = np.arange(count)
    positions[_NULL_KEY] = count  # One past the values, where `nulls` has a place for it.
    nulls = np.append(values.nulls(kind == pa.binary()), True)
    return Dictionary(values, nulls, positions, len(stored))


def decode_strings(
    kind: pa.DataType, page: Page, count: int, dictionary: Dictionary | None
) -> pa.Array:
    stored = page.stored_count(count)
    if dictionary is not None:
        values, nulls = dictionary.values, dictionary.nulls
        keys = arrays.three_byte_integers(page.entries(stored, _KEY_WIDTH), signed=False)
        positions = dictionary.positions.take(keys, mode="clip")  # The last place is no key's.
        if (positions < 0).any():
            raise CorruptError("a key is not in the local dictionary")
    else:
        values = _read(page, stored)
        # Writers store a null binary value as an empty one.
        nulls, positions = values.nulls(kind == pa.binary()), np.arange(stored)
    positions = page.in_row_order(positions, count)
    stored_size = len(page.data) + (dictionary.stored_size if dictionary else 0)
    if np.append(values.lengths, 0)[positions].sum() > max_page_size(stored_size):
        raise too_large(stored_size)
    return values.take(kind, positions, nulls[positions])


def decode_dates(page: Page, count: int) -> pa.Array:
    stored = page.stored_count(count)
    if page.descriptor is None:
        keys = page.entries(stored, 4).view(">u4").astype(np.int64)
    else:
        values = _read(page, stored)
        present = ~values.nulls(empty_is_null=True)
        if (values.lengths[present] != 4).any():
            raise CorruptError("a date does not have 4 bytes")
        keys = np.full(stored, _NULL_KEY, np.int64)
        keys[present] = _integers_at(values.data, values.starts[present], 4) ^ (1 << 31)
    keys = page.in_row_order(keys, count)
    return arrays.dates_or_timestamps(pa.date32(), keys - _EPOCH_KEY, keys == _NULL_KEY)


def decode_tagged_decimals(kind: pa.DataType, page: Page, count: int) -> pa.Array:
    """A decimal is a byte for its scale, then its unscaled value, big-endian."""
    values = _read(page, page.stored_count(count))
    nulls = values.nulls(empty_is_null=True)
    starts, sizes = values.starts[~nulls], values.lengths[~nulls] - 1
    if ((sizes < 1) | (sizes > 16)).any():
        raise CorruptError("a decimal has no digits, or too many")
    signs = (values.data[starts + 1] >> 7) * np.uint8(255)
    wide = np.empty((len(starts), 16), np.uint8)
    for place in range(16):
        wide[:, place] = np.where(
            place < sizes, values.data[starts + (sizes - place).clip(0)], signs
        )
    scales = values.data[starts]
    for index in np.flatnonzero(scales != kind.scale):
        wide[index] = _rescale(wide[index], kind.scale - int(scales[index]))
    slots = np.zeros((len(nulls), 16), np.uint8)
    slots[~nulls] = wide
    return arrays.decimals(kind, page.in_row_order(slots, count), page.in_row_order(nulls, count))


def _rescale(digits: Octets, places: int) -> Octets:
    """Rounds half away from zero, as CarbonData does."""
    value = int.from_bytes(digits.tobytes(), "little", signed=True)
    divisor = 10 ** max(0, -places)
    magnitude = (abs(value) * 10 ** max(0, places) + divisor // 2) // divisor
    if magnitude >> 127:
        raise CorruptError("a decimal has too many digits")
    value = -magnitude if value < 0 else magnitude
    return np.frombuffer(value.to_bytes(16, "little", signed=True), np.uint8)


def _read(page: Page, count: int) -> Strings:
    width = 2
    if page.descriptor is not None:
        width = _STORAGE_LENGTH_WIDTHS.get(parse_descriptor(page.descriptor).storage, 0)
        if not width or page.encoders[0] != DIRECT:
            raise CorruptError("a page holds numbers where byte strings belong")
    if not LONG_LENGTHS.isdisjoint(page.encoders):
        width = 4
    return _split(page.plain(_most(count, width)), count, width)


def _most(count: int, width: int) -> int:
    return count * (width + (1 << 8 * width))


def _split(data: Octets, count: int, width: int) -> Strings:
    """`count` values, each after a length of `width` bytes.

    Each length leads to the next, which NumPy cannot follow. But it can check a guess at where
    all of them are, so the loop is left with long values and unusual ones.
    """
    if count * width <= len(data):
        for find in (_guess_equal, _guess_short_text, _follow):
            heads = find(data, count, width)
            if heads is None or len(heads) != count or (heads + width > len(data)).any():
                continue
            starts, lengths = heads + width, _integers_at(data, heads, width)
            if np.array_equal(np.append(0, starts + lengths), np.append(heads, len(data))):
                return Strings(data, starts, lengths)
    raise CorruptError(f"the lengths in a page do not divide it into its {count} values")


def _guess_equal(data: Octets, count: int, width: int) -> Values | None:
    step = width + int.from_bytes(data[:width].tobytes())
    return np.arange(count) * step if count * step == len(data) else None


def _guess_short_text(data: Octets, count: int, width: int) -> Values | None:
    """A length below 256 starts with a zero byte, and text has none."""
    if len(data) > 256 * count or len(data) - np.count_nonzero(data) > count * width:
        return None
    zeros = np.flatnonzero(data == 0)
    # Zeros in a row span several lengths if there are empty strings.
    run_starts = np.maximum.accumulate(np.where(np.diff(zeros, prepend=-2) > 1, zeros, 0))
    heads: Values = zeros[(zeros - run_starts) & (width - 1) == 0]
    return heads


def _follow(data: Octets, count: int, width: int) -> Values | None:
    length_at, view = struct.Struct(">H" if width == 2 else ">I").unpack_from, data.data
    heads = np.empty(count, np.int64)
    slots, at = heads.data, 0
    try:
        for index in range(count):
            slots[index] = at
            at += width + length_at(view, at)[0]
    except struct.error:
        return None
    return heads


def _integers_at(data: Octets, starts: Values, width: int) -> Values:
    """Unsigned and big-endian."""
    everywhere: Values = np.ndarray(max(0, len(data) - width + 1), f">u{width}", data, strides=(1,))
    return everywhere[starts].astype(np.int64)
