"""TFRecord: a length, its checksum, the payload, and its checksum."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from operator import add
from struct import Struct
from typing import Any, Literal

from fastcrc.crc32 import iscsi as crc32c

from aioshard.arguments import one_of
from aioshard.formats.base import Format
from aioshard.formats.encoder import CheckHead, Encoder, FramingEncoder
from aioshard.formats.frames import Extent, Parser, too_long
from aioshard.formats.indexes import IndexKind
from aioshard.formats.numbers import number_rows
from aioshard.formats.payloads import decode_examples
from aioshard.formats.unpacker import Steps, UnpackedFrames, Unpacker, UnpackingParser
from aioshard.protocols import SplitContext

_HEADER = Struct("<QI")
_CHECKSUM = Struct("<I")


def _checksum(data: bytes) -> int:
    """CRC-32C, masked: rotated right by 15 bits, plus a constant."""
    return ((crc32c(data) * 0x1_0000_0001 >> 15) + 0xA282EAD8) & 0xFFFFFFFF


def _declared_length(header: bytes) -> int | None:
    length, checksum = _HEADER.unpack(header)
    return length if checksum == _checksum(header[:8]) else None


def _framed(payload: bytes) -> bytes:
    header = _HEADER.pack(len(payload), _checksum(len(payload).to_bytes(8, "little")))
    return b"".join([header, payload, _CHECKSUM.pack(_checksum(payload))])


class _Records(UnpackedFrames):
    __slots__ = ()

    def stored(self, index: int) -> bytes:
        return _framed(self.unframed(index))


def _read(unpacker: Unpacker) -> Steps[None]:
    while True:
        if unpacker.is_full:
            yield False
        _read_intact_records(unpacker)
        start = unpacker.offset
        if not (header := (yield from unpacker.take(_HEADER.size))):
            return
        if len(header) < _HEADER.size:
            raise unpacker.cut_short(start)
        if (length := _declared_length(header)) is None:
            raise unpacker.malformed("a TFRecord length fails its checksum", start)
        if length > unpacker.context.max_record:
            raise too_long(unpacker.context, start)
        payload = yield from unpacker.take(length)
        checksum = yield from unpacker.take(_CHECKSUM.size)
        if len(checksum) < _CHECKSUM.size:
            raise unpacker.cut_short(start)
        if checksum == _CHECKSUM.pack(_checksum(payload)):
            unpacker.emit(payload, start, unpacker.offset)
        else:
            reason = "a record fails its checksum; on_error='skip' passes over it"
            unpacker.emit_damaged(reason, start, unpacker.offset)


def _read_intact_records(unpacker: Unpacker) -> None:
    """The fast loop. It stops at any record that is not whole and intact, and raises nothing."""
    data, at, base = unpacker.data, unpacker.at, unpacker.base
    frames, starts = unpacker.frames, unpacker.starts
    iterations, limit = unpacker.loop_bounds(overhead=16)
    checksum_at = _CHECKSUM.unpack_from
    lengths: dict[bytes, int] = {}  # Short records repeat their headers: each is checked once.
    for _ in iterations:
        low = at + 12
        header = data[at:low]
        if (length := lengths.get(header)) is None:
            if low > limit or (length := _declared_length(header)) is None:
                break
            lengths[header] = length
        high = low + length
        if high + 4 > limit:
            break
        payload = data[low:high]
        # This is `_checksum`, whose call would cost a tenth of the loop.
        checksum = ((crc32c(payload) * 0x1_0000_0001 >> 15) + 0xA282EAD8) & 0xFFFFFFFF
        if checksum != checksum_at(data, high)[0]:
            break
        frames.append(payload)
        starts.append(base + at)
        at = high + 4
    unpacker.advance(at)


def _parse_index(data: bytes) -> Iterator[list[int]]:
    """Each line has a record's offset and its size."""
    for numbers in number_rows(data, 2):
        offsets = numbers[::2]
        if list(map(add, offsets, numbers[1::2]))[:-1] != offsets[1:]:
            raise ValueError("its records' sizes do not add up to their offsets")
        yield offsets


def _dump_index(offsets: Sequence[int], size: int) -> bytes:
    return b"".join(b"%d %d\n" % (low, high - low) for low, high in pairwise([*offsets, size]))


def _index_end(data: bytes) -> int:
    return sum(list(chain.from_iterable(number_rows(data, 2)))[-2:])


@dataclass(frozen=True, kw_only=True)
class TFRecord(Format[Any]):
    """Payloads as `bytes`, or with `payload="example"`, each `tf.train.Example` as a dict."""

    payload: Literal["bytes", "example"] = "bytes"

    name = "tfrecord"
    suffixes = (".tfrecord", ".tfrecords", ".tfrec")
    index_kinds = (IndexKind("index", (".index", ".idx"), _parse_index, _dump_index, _index_end),)

    def __post_init__(self) -> None:
        one_of("payload", self.payload, ("bytes", "example"))

    @property
    def columns_by(self) -> Literal["name"] | None:
        return None if self.payload == "bytes" else "name"

    def has_signature(self, head: bytes) -> bool:
        return len(head) >= _HEADER.size and _declared_length(head[: _HEADER.size]) is not None

    def decode_frames(self, frames: list[bytes]) -> list[Any]:
        return frames if self.payload == "bytes" else decode_examples(frames)

    def make_parser(self, context: SplitContext, head: bytes, extent: Extent) -> Parser:
        return UnpackingParser(context, extent, _read, _Records)

    def make_encoder(self, url: str, check_head: CheckHead) -> Encoder:
        return FramingEncoder(_framed, self.name, self.payload)
