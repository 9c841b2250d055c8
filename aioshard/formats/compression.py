"""The compression codecs, and telling which one a shard uses."""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from aioshard.formats.suffixes import suffixes_of


class Member(Protocol):
    """The decompressor of one member, frame or stream, shaped like the standard library's."""

    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes | memoryview, /, max_length: int) -> bytes: ...


@dataclass(frozen=True, slots=True)
class Codec:
    name: str
    suffixes: tuple[str, ...]
    signature: re.Pattern[bytes]
    member: Callable[[], Member]
    padded: bool = False
    """Whether zero bytes may follow a member."""


def _gzip() -> Member:
    from isal import igzip_lib

    return igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP)


def _zstd() -> Member:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    # `zstd --long=31` declares a window that the default refuses, however little it uses.
    return zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: 31})


CODECS = {
    codec.name: codec
    for codec in (
        Codec("gzip", (".gz", ".gzip", ".bgz"), re.compile(rb"\x1f\x8b\x08"), _gzip, padded=True),
        Codec("zstd", (".zst", ".zstd"), re.compile(rb"\(\xb5/\xfd|[P-_]\*M\x18"), _zstd),
    )
}
BY_SUFFIX = {suffix: codec for codec in CODECS.values() for suffix in codec.suffixes}

_TEXT = re.compile(rb"\xff\xfe|\xfe\xff|[^\0-\x08\x0e-\x1f]*?\n|[^\0-\x08\x0e-\x1f]{16}")


def codec_by_name(url: str) -> Codec | None:
    suffixes = suffixes_of(url)
    return BY_SUFFIX.get(suffixes[0]) if suffixes else None


def detect_codec(url: str, head: bytes) -> Codec | None:
    """The first bytes decide. A name decides only where they are neither a signature nor text.

    So a file that a browser or proxy decompressed reads as it is, and one with a damaged start
    fails in its codec.
    """
    for codec in CODECS.values():
        if codec.signature.match(head):
            return codec
    named = codec_by_name(url)
    return None if named is None or _TEXT.match(head) else named
