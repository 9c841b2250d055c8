"""Decompressors of one member, frame or block. Each imports its library when first used."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from typing import Protocol

from aioshard.arguments import MIB

SNAPPY_MAGIC = b"\xff\x06\0\0sNaPpY"

_XZ_MEMORY = 512 * MIB  # `xz -9` needs 65 MiB; a header can ask for 4 GiB.
_LARGEST_CHUNK = 64 * MIB  # Hadoop's buffer is 256 KiB, unless a cluster sets another size.
_LARGEST_RATIO = 255  # Of LZ4. Snappy's is lower.
_SNAPPY_FRAME = 1 << 16


class Member(Protocol):
    """The decompressor of one member, frame or stream, shaped like the standard library's."""

    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes | memoryview, /, max_length: int) -> bytes: ...


def gzip() -> Member:
    from isal import igzip_lib

    return igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP)


def zlib() -> Member:
    from isal import igzip_lib

    return igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_ZLIB)


def zstd() -> Member:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    # `zstd --long=31` declares a window that the default refuses, however little it uses.
    return zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: 31})


def bz2() -> Member:
    from bz2 import BZ2Decompressor

    return BZ2Decompressor()


def xz() -> Member:
    import lzma

    return lzma.LZMADecompressor(lzma.FORMAT_XZ, memlimit=_XZ_MEMORY)


class Lz4Frame:
    """An LZ4 frame. The library's own class would copy all unused input on every call."""

    def __init__(self) -> None:
        from lz4 import frame

        self._decompress = frame.decompress_chunk
        self._context = frame.create_decompression_context()
        self._input = memoryview(b"")
        self.eof = False

    @property
    def needs_input(self) -> bool:
        return not self._input

    @property
    def unused_data(self) -> bytes:
        return bytes(self._input)

    def decompress(self, data: bytes | memoryview, /, max_length: int) -> bytes:
        if data:
            self._input = memoryview(self.unused_data + data if self._input else data)
        output: bytes
        output, used, self.eof = self._decompress(self._context, self._input, max_length)
        self._input = self._input[used:]
        return output


_Parser = Generator[int | bytes, bytes, None]
"""Yields a number to be sent that many bytes, or yields output."""


class _Block(ABC):
    """A member of length-prefixed chunks, for libraries that only decompress a chunk whole."""

    def __init__(self) -> None:
        self._input = bytearray()
        self._parser = self._parse()
        self._next: int | bytes | None = next(self._parser)
        self._given = 0

    @abstractmethod
    def _parse(self) -> _Parser: ...

    @property
    def eof(self) -> bool:
        return self._next is None

    @property
    def needs_input(self) -> bool:
        return isinstance(self._next, int) and self._next > len(self._input)

    @property
    def unused_data(self) -> bytes:
        return bytes(self._input)

    def decompress(self, data: bytes | memoryview, /, max_length: int) -> bytes:
        self._input += data
        while isinstance(self._next, int) and not self.needs_input:
            wanted = bytes(self._input[: self._next])
            del self._input[: self._next]
            self._resume(wanted)
        if not isinstance(self._next, bytes):
            return b""
        output = self._next[self._given : self._given + max_length]
        self._given += len(output)
        if self._given == len(self._next):
            self._resume(b"")
        return output

    def _resume(self, data: bytes) -> None:
        self._given = 0
        try:
            self._next = self._parser.send(data)
        except StopIteration:
            self._next = None


class HadoopBlock(_Block):
    """Hadoop's framing: a decompressed size, maybe 0, then sized chunks that add up to it."""

    def __init__(self, expand: Callable[[bytes, int], bytes]) -> None:
        self._expand = expand
        super().__init__()

    def _parse(self) -> _Parser:
        left = int.from_bytes((yield 4))
        while left:
            room = min(left, _LARGEST_CHUNK)
            size = int.from_bytes((yield 4))
            if not 0 < size <= _packed_at_most(room):
                raise ValueError(f"a chunk of {size:,} bytes in a block of {left:,}")
            output = self._expand((yield size), min(room, size * _LARGEST_RATIO))
            left -= len(output)
            yield output


class SnappyFrame(_Block):
    """One chunk of Snappy's own framing, which has checksums and no end marker."""

    def _parse(self) -> _Parser:
        import cramjam

        header = yield 4
        kind, size = header[0], int.from_bytes(header[1:], "little")
        if kind < 0x80 and (kind > 1 or size > _packed_at_most(_SNAPPY_FRAME)):
            raise ValueError(f"a chunk of type {kind} and {size:,} bytes")
        body = yield size
        if kind < 0x80:  # The others are padding, comments and the magic.
            yield bytes(cramjam.snappy.decompress(SNAPPY_MAGIC + header + body))


def _packed_at_most(size: int) -> int:
    """Snappy's worst case, which is worse than LZ4's, and room for a checksum."""
    return size + size // 6 + 36


def raw_snappy(chunk: bytes, room: int) -> bytes:
    import cramjam

    if (size := cramjam.snappy.decompress_raw_len(chunk)) > room:
        raise ValueError(f"a chunk declares {size:,} bytes where {room:,} fit")
    return bytes(cramjam.snappy.decompress_raw(chunk))


def raw_lz4(chunk: bytes, room: int) -> bytes:
    from lz4 import block

    output: bytes = block.decompress(chunk, uncompressed_size=room)
    return output
