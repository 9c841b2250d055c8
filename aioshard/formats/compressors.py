"""The codecs that can be written."""

import sys
from collections.abc import Callable
from typing import Protocol


class Compressor(Protocol):
    def compress(self, data: bytes, /) -> bytes: ...
    def flush(self) -> bytes: ...


def _gzip() -> Compressor:
    from isal import isal_zlib

    return isal_zlib.compressobj(wbits=31)


def _zstd() -> Compressor:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    return zstd.ZstdCompressor(options={zstd.CompressionParameter.checksum_flag: 1})


STATE_SIZES = {"gzip": 300_000, "zstd": 3_000_000}  # Bytes that a compressor at work holds.
COMPRESSORS: dict[str, Callable[[], Compressor]] = {"gzip": _gzip, "zstd": _zstd}
