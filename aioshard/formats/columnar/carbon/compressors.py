"""Decompresses pages, without trusting a size that the file declares."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa
from isal import igzip_lib

from aioshard.errors import CorruptError, LimitError
from aioshard.formats import members
from aioshard.formats.columnar.base import Bytes
from aioshard.formats.columnar.carbon.errors import unsupported

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Octets: TypeAlias = npt.NDArray[np.uint8]

MAX_PAGE_BYTES = (1 << 31) - 1  # Of a Java array, and of an Arrow array of strings.
_ALWAYS_ALLOWED = 256 << 20
# The most that each format can expand. zstd can do far more than gzip, but is held to the same.
_SNAPPY_RATIO, _GZIP_RATIO = 22, 1100
_SMALL = 4 << 20  # A claim up to this size is allocated at once; larger output has to arrive.
# Any, because isal's stubs declare its error as an instance.
_CODEC_ERRORS: tuple[Any, ...] = (
    OSError,
    pa.ArrowException,
    zstd.ZstdError,
    igzip_lib.IsalError,
)


def max_page_size(stored: int) -> int:
    """The most bytes that so many stored bytes may become in one page."""
    return min(MAX_PAGE_BYTES, max(_ALWAYS_ALLOWED, stored * _GZIP_RATIO))


def too_large(stored: int) -> LimitError:
    return LimitError(
        f"{stored} stored bytes expand to a page of over {max_page_size(stored)} bytes"
    )


def decompress(compressor: bytes, data: Bytes, most: int) -> Octets:
    """`most` is the largest size that the metadata can explain."""
    if compressor not in _DECOMPRESSORS:
        raise unsupported(f"the compressor {compressor[:80].decode(errors='replace')!r}")
    if not data:
        return np.empty(0, np.uint8)
    limit = min(most, max_page_size(len(data)))
    try:
        plain = _DECOMPRESSORS[compressor](data, limit)
    except _CODEC_ERRORS as error:
        raise CorruptError(f"damaged {compressor.decode()} data") from error
    if plain is not None:
        return np.frombuffer(plain, np.uint8)
    if limit < most:
        raise too_large(len(data))
    raise CorruptError("a page decompresses to more than its rows can fill")


@cache
def _codec(name: str) -> pa.Codec:
    return pa.Codec(name)


def _snappy(data: Bytes, limit: int) -> Bytes | None:
    size = 0
    for place, byte in enumerate(data[:5]):
        size |= (byte & 127) << 7 * place
        if byte < 128:
            break
    if size > len(data) * _SNAPPY_RATIO:
        raise CorruptError("damaged snappy data: it claims more bytes than it can hold")
    return None if size > limit else _in_one_call("snappy", data, size)


def _zstd(data: Bytes, limit: int) -> Bytes | None:
    size = zstd.get_frame_info(data).decompressed_size
    if size is not None and size > limit:
        return None
    if size is not None and size <= _SMALL:
        return _in_one_call("zstd", data, size)
    # Not `members.zstd`, which lets a frame ask for a window of 2 GiB.
    return _bounded(zstd.ZstdDecompressor(), data, limit)


def _gzip(data: Bytes, limit: int) -> Bytes | None:
    return _bounded(members.gzip(), data, min(limit, len(data) * _GZIP_RATIO))


def _in_one_call(name: str, data: Bytes, size: int) -> Bytes:
    return memoryview(_codec(name).decompress(data, size)) if size else b""


def _bounded(member: members.Member, data: Bytes, limit: int) -> Bytes | None:
    plain = member.decompress(data, max_length=limit + 1)
    if len(plain) > limit:
        return None
    if not member.eof:
        raise CorruptError("compressed data is cut short")
    return plain


# Each gives None in place of more than `limit` bytes.
_DECOMPRESSORS: dict[bytes, Callable[[Bytes, int], Bytes | None]] = {
    b"snappy": _snappy,
    b"zstd": _zstd,
    b"gzip": _gzip,
}
