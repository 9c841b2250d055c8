"""The compression codecs, and telling which one a shard uses."""

import codecs
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from aioshard.formats import members
from aioshard.formats.members import Member
from aioshard.formats.suffixes import suffixes_of

MAGIC_SIZE = 4

_LZ4_MAGIC = b'\x04"M\x18'
_LEGACY_LZ4_MAGIC = b"\x02!L\x18"
_SKIPPABLE = re.compile(rb"[P-_]\*M\x18")


@dataclass(frozen=True, slots=True)
class Codec:
    name: str
    suffixes: tuple[str, ...]
    member: Callable[[], Member]
    padded: bool = False
    """Whether zero bytes may follow a member."""
    narrow: Callable[[bytes], "Codec"] | None = None
    """For a name that covers several framings: picks the codec by a member's first bytes."""


def _which_lz4(magic: bytes) -> Codec:
    if magic == _LEGACY_LZ4_MAGIC:
        raise ValueError("it is in the legacy format of `lz4 -l`")
    return _LZ4_FRAMES if magic == _LZ4_MAGIC or _SKIPPABLE.match(magic) else _HADOOP_LZ4


def _which_snappy(magic: bytes) -> Codec:
    return _SNAPPY_FRAMES if members.SNAPPY_MAGIC.startswith(magic) else _HADOOP_SNAPPY


def _after_skippable(magic: bytes) -> Codec:
    if _SKIPPABLE.match(magic):
        return _ZSTD_OR_LZ4
    return _LZ4_FRAMES if magic == _LZ4_MAGIC else _ZSTD


_GZIP = Codec("gzip", (".gz", ".gzip", ".bgz", ".bgzf"), members.gzip, padded=True)
_ZLIB = Codec("zlib", (".deflate", ".zlib", ".zz"), members.zlib)
_ZSTD = Codec("zstd", (".zst", ".zstd"), members.zstd)
_BZ2 = Codec("bz2", (".bz2", ".bzip2"), members.bz2)
_XZ = Codec("xz", (".xz",), members.xz, padded=True)
_LZ4 = Codec("lz4", (".lz4",), members.Lz4Frame, narrow=_which_lz4)
_SNAPPY = Codec("snappy", (".snappy", ".sz"), members.SnappyFrame, narrow=_which_snappy)
_HADOOP_LZ4 = Codec("hadoop-lz4", (), partial(members.HadoopBlock, members.raw_lz4))
_HADOOP_SNAPPY = Codec("hadoop-snappy", (), partial(members.HadoopBlock, members.raw_snappy))
_LZ4_FRAMES = Codec("lz4", (), members.Lz4Frame)
_SNAPPY_FRAMES = Codec("snappy", (), members.SnappyFrame)
_ZSTD_OR_LZ4 = Codec("zstd or lz4", (), members.zstd, narrow=_after_skippable)

CODECS = {
    codec.name: codec
    for codec in (_GZIP, _ZLIB, _ZSTD, _BZ2, _XZ, _LZ4, _SNAPPY, _HADOOP_LZ4, _HADOOP_SNAPPY)
}
BY_SUFFIX = {suffix: codec for codec in CODECS.values() for suffix in codec.suffixes}

_SIGNATURES = (
    (re.compile(rb"\x1f\x8b\x08"), _GZIP),
    (re.compile(rb"\(\xb5/\xfd"), _ZSTD),
    (_SKIPPABLE, _ZSTD_OR_LZ4),
    (re.compile(rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)"), _BZ2),
    (re.compile(rb"\xfd7zXZ\0"), _XZ),
    (re.compile(_LZ4_MAGIC + b"|" + _LEGACY_LZ4_MAGIC), _LZ4),
    (re.compile(members.SNAPPY_MAGIC), _SNAPPY),
)
_TEXT = re.compile(rb"\xff\xfe|\xfe\xff|[^\0-\x08\x0e-\x1f]*\n|[^\0-\x08\x0e-\x1f]{16}")
# Text whose first byte starts no signature, and no zlib stream.
_SURELY_PLAIN = re.compile(rb"(?![(8BHP-_hx])(?=[ -~])(?:%s)" % _TEXT.pattern)
# zlib headers that no text starts with. `x^` starts formulas, and Hive puts \x01 between fields.
_UNNAMED_ZLIB = re.compile(rb"x[\x9c\xda]|x[\x01^].*[\0\x02-\x08\x0e-\x1a]")


def codec_by_name(url: str) -> Codec | None:
    suffixes = suffixes_of(url)
    return BY_SUFFIX.get(suffixes[0]) if suffixes else None


def detect_codec(url: str, head: bytes) -> Codec | None:
    """A shard's codec, by its head. The name decides only if that is no signature or text.

    So a file that a browser or proxy decompressed reads as it is, and one with a damaged start
    fails in its codec.
    """
    # Only this much is sure to have arrived, however the bytes were chunked.
    head = head[: head.find(b"\n", 0, 16) + 1 or 16]
    if _SURELY_PLAIN.match(head):
        return None
    for signature, codec in _SIGNATURES:
        if signature.match(head):
            return codec
    named = codec_by_name(url)
    if (named is _ZLIB or (_UNNAMED_ZLIB.match(head) and not _is_utf8(head))) and _inflates(head):
        return _ZLIB
    return None if named is None or _TEXT.match(head) else named


def _is_utf8(head: bytes) -> bool:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeError:
        return False
    return True


def _inflates(head: bytes) -> bool:
    """zlib has two bytes for a signature, so the bytes after them must make sense too."""
    try:
        zlib.decompressobj().decompress(head)
    except zlib.error:
        return False
    return len(head) > 1
