"""RecordIO, as MXNet and SageMaker write it.

A part is the magic number, a word of flag and length, the data, and padding to a multiple of 4.
MXNet cuts a payload into parts wherever it holds the magic number, and leaves that out. SageMaker
always writes one part, whatever it holds.
"""

from dataclasses import dataclass
from io import BytesIO
from struct import Struct
from typing import Any, Literal

from aioshard.arguments import one_of
from aioshard.formats.base import Cutter, Decode, Extent, Format, too_long, unchanged
from aioshard.formats.payloads import decode_sagemaker_records
from aioshard.formats.tape import Steps, Tape, TapeCutter, TapeFrames
from aioshard.protocols import SplitContext

_MAGIC = b"\x0a\x23\xd7\xce"
_HEADER = Struct("<4sI")
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_PADDINGS = (b"", b"\0\0\0", b"\0\0", b"\0")  # By the length's remainder.


def _flag_and_length(header: bytes) -> tuple[int, int]:
    return divmod(int.from_bytes(header[4:], "little"), 1 << 29)


def framed(payload: bytes) -> bytes:
    return b"".join([_HEADER.pack(_MAGIC, len(payload)), payload, _PADDINGS[len(payload) & 3]])


class _Records(TapeFrames):
    """A record in several parts, or with odd padding, has its headers and padding as its note."""

    __slots__ = ()

    def stored(self, index: int) -> bytes:
        payload = self.bare(index)
        if (note := self.notes.get(self.starts()[index])) is None:
            return framed(payload)
        framing, pieces, at = BytesIO(note), [], 0
        while header := framing.read(_HEADER.size):
            _, length = _flag_and_length(header)
            pieces += [header, payload[at : at + length], framing.read(-length & 3)]
            at += length + len(_MAGIC)
        return b"".join(pieces)


def _read(tape: Tape) -> Steps[None]:
    while True:
        if tape.is_full:
            yield False
        _read_plain_records(tape)
        if not (yield from _read_record(tape)):
            return


def _read_record(tape: Tape) -> Steps[bool]:
    """Say whether there was one."""
    start, room = tape.offset, tape.context.max_record
    parts: list[bytes] = []
    framing = bytearray()
    while True:
        header = yield from tape.take(_HEADER.size)
        if not header and not parts:
            return False
        if not _MAGIC.startswith(header[:4]):
            raise tape.malformed("RecordIO's magic number is missing", start)
        if len(header) < _HEADER.size:
            raise tape.cut_short(start)
        flag, length = _flag_and_length(header)
        if flag not in ((_MIDDLE, _LAST) if parts else (_WHOLE, _FIRST)):
            raise tape.corrupt(
                f"a record has a part with the flag {flag} out of turn; the file is damaged, or "
                "the record is SageMaker's and has 512 MiB or more",
                start,
            )
        if length > room:
            raise too_long(tape.context, start)
        room -= length + len(_MAGIC)
        parts.append((yield from tape.take(length)))
        padding = yield from tape.take(-length & 3)
        if len(parts[-1]) < length or len(padding) < -length & 3:
            raise tape.cut_short(start)
        framing += header + padding
        if flag in (_WHOLE, _LAST):
            note = None if flag == _WHOLE and not any(padding) else bytes(framing)
            tape.give(_MAGIC.join(parts), start, tape.offset, note)
            return True


def _read_plain_records(tape: Tape) -> None:
    """The fast loop. It stops at any record that is not whole and usual, and raises nothing."""
    data, at, base, frames, starts = tape.data, tape.at, tape.base, tape.frames, tape.starts
    turns, limit = tape.room(overhead=8)
    header_at = _HEADER.unpack_from
    for _ in turns:
        if (low := at + 8) > limit:
            break
        magic, length = header_at(data, at)  # With a flag, it is far beyond the limit.
        high = low + length
        end = high + (-length & 3)
        if magic != _MAGIC or end > limit or data[high:end] != _PADDINGS[length & 3]:
            break
        frames.append(data[low:high])
        starts.append(base + at)
        at = end
    tape.advance(at)


@dataclass(frozen=True, kw_only=True)
class RecordIO(Format[Any]):
    """Payloads as `bytes`, or with `payload="protobuf"`, each SageMaker `Record` as a dict."""

    payload: Literal["bytes", "protobuf"] = "bytes"

    name = "recordio"
    suffixes = (".rec", ".recordio", ".pbr")

    def __post_init__(self) -> None:
        one_of("payload", self.payload, ("bytes", "protobuf"))

    @property
    def _columns_by(self) -> Literal["name"] | None:
        return None if self.payload == "bytes" else "name"

    def _recognises(self, head: bytes) -> bool:
        return head.startswith(_MAGIC)

    def _row_decoder(self) -> Decode:
        return unchanged if self.payload == "bytes" else decode_sagemaker_records

    def _cutter(self, context: SplitContext, head: bytes, extent: Extent) -> Cutter:
        return TapeCutter(context, extent, _read, _Records, self._row_decoder())
