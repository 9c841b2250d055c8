"""TFRecord: a length, its checksum, the payload, and its checksum."""

from dataclasses import dataclass
from struct import Struct
from typing import Any, Literal

from fastcrc.crc32 import iscsi as crc32c

from aioshard.arguments import one_of
from aioshard.formats.base import Cutter, Decode, Extent, Format, too_long, unchanged
from aioshard.formats.payloads import decode_examples
from aioshard.formats.tape import Steps, Tape, TapeCutter, TapeFrames
from aioshard.protocols import SplitContext

_HEADER = Struct("<QI")
_CHECKSUM = Struct("<I")


def _checksum(data: bytes) -> int:
    """CRC-32C, masked: rotated right by 15 bits, plus a constant."""
    return ((crc32c(data) * 0x1_0000_0001 >> 15) + 0xA282EAD8) & 0xFFFFFFFF


def _header_for(length: int) -> bytes:
    return _HEADER.pack(length, _checksum(length.to_bytes(8, "little")))


def _declared_length(header: bytes) -> int | None:
    length, checksum = _HEADER.unpack(header)
    return length if checksum == _checksum(header[:8]) else None


def framed(payload: bytes) -> bytes:
    return b"".join([_header_for(len(payload)), payload, _CHECKSUM.pack(_checksum(payload))])


class _Records(TapeFrames):
    __slots__ = ()

    def stored(self, index: int) -> bytes:
        return framed(self.bare(index))


def _read(tape: Tape) -> Steps[None]:
    while True:
        if tape.is_full:
            yield False
        _read_sound_records(tape)
        start = tape.offset
        if not (header := (yield from tape.take(_HEADER.size))):
            return
        if len(header) < _HEADER.size:
            raise tape.cut_short(start)
        if (length := _declared_length(header)) is None:
            raise tape.malformed("a TFRecord length fails its checksum", start)
        if length > tape.context.max_record:
            raise too_long(tape.context, start)
        payload = yield from tape.take(length)
        checksum = yield from tape.take(_CHECKSUM.size)
        if len(checksum) < _CHECKSUM.size:
            raise tape.cut_short(start)
        if checksum == _CHECKSUM.pack(_checksum(payload)):
            tape.give(payload, start, tape.offset)
        else:
            reason = "a record fails its checksum; on_error='skip' passes over it"
            tape.give_damaged(reason, start, tape.offset)


def _read_sound_records(tape: Tape) -> None:
    """The fast loop. It stops at any record that is not whole and sound, and raises nothing."""
    data, at, base, frames, starts = tape.data, tape.at, tape.base, tape.frames, tape.starts
    turns, limit = tape.room(overhead=16)
    checksum_at = _CHECKSUM.unpack_from
    lengths: dict[bytes, int] = {}  # Short records repeat their headers: each is checked once.
    for _ in turns:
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
    tape.advance(at)


@dataclass(frozen=True, kw_only=True)
class TFRecord(Format[Any]):
    """Payloads as `bytes`, or with `payload="example"`, each `tf.train.Example` as a dict."""

    payload: Literal["bytes", "example"] = "bytes"

    name = "tfrecord"
    suffixes = (".tfrecord", ".tfrecords", ".tfrec")

    def __post_init__(self) -> None:
        one_of("payload", self.payload, ("bytes", "example"))

    @property
    def _columns_by(self) -> Literal["name"] | None:
        return None if self.payload == "bytes" else "name"

    def _recognises(self, head: bytes) -> bool:
        return len(head) >= _HEADER.size and _declared_length(head[: _HEADER.size]) is not None

    def _row_decoder(self) -> Decode:
        return unchanged if self.payload == "bytes" else decode_examples

    def _cutter(self, context: SplitContext, head: bytes, extent: Extent) -> Cutter:
        return TapeCutter(context, extent, _read, _Records, self._row_decoder())
