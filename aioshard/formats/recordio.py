"""RecordIO, as MXNet and SageMaker write it.

A part is the magic number, a word of flag and length, the data, and padding to a multiple of 4.
MXNet cuts a payload into parts wherever it holds the magic number, and leaves that out. SageMaker
always writes one part, whatever it holds.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO
from struct import Struct
from typing import Any, Literal

from aioshard.arguments import one_of
from aioshard.formats.base import Format
from aioshard.formats.encoder import CheckHead, Encoder, FramingEncoder
from aioshard.formats.frames import Extent, Parser, too_long
from aioshard.formats.indexes import IndexKind
from aioshard.formats.numbers import number_rows
from aioshard.formats.payloads import decode_sagemaker_records
from aioshard.formats.unpacker import Steps, UnpackedFrames, Unpacker, UnpackingParser
from aioshard.protocols import SplitContext

_MAGIC = b"\x0a\x23\xd7\xce"
_HEADER = Struct("<4sI")
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_PADDINGS = (b"", b"\0\0\0", b"\0\0", b"\0")  # By the length's remainder.


def _flag_and_length(header: bytes) -> tuple[int, int]:
    return divmod(int.from_bytes(header[4:], "little"), 1 << 29)


def _framed(payload: bytes) -> bytes:
    """One part, whatever it holds: MXNet's reader accepts that, and SageMaker's nothing else."""
    if len(payload) >= 1 << 29:
        raise ValueError("a RecordIO record must be under 512 MiB")
    return b"".join([_HEADER.pack(_MAGIC, len(payload)), payload, _PADDINGS[len(payload) & 3]])


class _Records(UnpackedFrames):
    """A record in several parts, or with odd padding, keeps its headers and padding in `extras`."""

    __slots__ = ()

    def stored(self, index: int) -> bytes:
        payload = self.unframed(index)
        if (extra := self.extras.get(self.starts()[index])) is None:
            return _framed(payload)
        framing, parts, at = BytesIO(extra), [], 0
        while header := framing.read(_HEADER.size):
            _, length = _flag_and_length(header)
            parts += [header, payload[at : at + length], framing.read(-length & 3)]
            at += length + len(_MAGIC)
        return b"".join(parts)


def _read(unpacker: Unpacker) -> Steps[None]:
    while True:
        if unpacker.is_full:
            yield False
        _read_plain_records(unpacker)
        if not (yield from _read_record(unpacker)):
            return


def _read_record(unpacker: Unpacker) -> Steps[bool]:
    """Read one record, in any number of parts. Gives `False` at the end of the shard."""
    start, room = unpacker.offset, unpacker.context.max_record
    parts: list[bytes] = []
    framing = bytearray()
    while True:
        header = yield from unpacker.take(_HEADER.size)
        if not header and not parts:
            return False
        if not _MAGIC.startswith(header[:4]):
            raise unpacker.malformed("RecordIO's magic number is missing", start)
        if len(header) < _HEADER.size:
            raise unpacker.cut_short(start)
        flag, length = _flag_and_length(header)
        if flag not in ((_MIDDLE, _LAST) if parts else (_WHOLE, _FIRST)):
            raise unpacker.corrupt(
                f"a record has a part with the flag {flag} out of turn; the file is damaged, or "
                "the record is SageMaker's and has 512 MiB or more",
                start,
            )
        if length > room:
            raise too_long(unpacker.context, start)
        room -= length + len(_MAGIC)
        parts.append((yield from unpacker.take(length)))
        padding = yield from unpacker.take(-length & 3)
        if len(parts[-1]) < length or len(padding) < -length & 3:
            raise unpacker.cut_short(start)
        framing += header + padding
        if flag in (_WHOLE, _LAST):
            extra = None if flag == _WHOLE and not any(padding) else bytes(framing)
            unpacker.emit(_MAGIC.join(parts), start, unpacker.offset, extra)
            return True


def _read_plain_records(unpacker: Unpacker) -> None:
    """The fast loop. It stops at any record that is not whole and usual, and raises nothing."""
    data, at, base = unpacker.data, unpacker.at, unpacker.base
    frames, starts = unpacker.frames, unpacker.starts
    iterations, limit = unpacker.loop_bounds(overhead=8)
    header_at = _HEADER.unpack_from
    for _ in iterations:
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
    unpacker.advance(at)


def _parse_index(data: bytes) -> Iterator[list[int]]:
    """Each line has a record's key and its offset."""
    return (numbers[1::2] for numbers in number_rows(data, 2))


def _dump_index(offsets: Sequence[int], size: int) -> bytes:
    return b"".join(b"%d\t%d\n" % pair for pair in enumerate(offsets))


@dataclass(frozen=True, kw_only=True)
class RecordIO(Format[Any]):
    """Payloads as `bytes`, or with `payload="protobuf"`, each SageMaker `Record` as a dict."""

    payload: Literal["bytes", "protobuf"] = "bytes"

    name = "recordio"
    suffixes = (".rec", ".recordio", ".pbr")
    index_kinds = (IndexKind("idx", (".idx",), _parse_index, _dump_index),)

    def __post_init__(self) -> None:
        one_of("payload", self.payload, ("bytes", "protobuf"))

    @property
    def columns_by(self) -> Literal["name"] | None:
        return None if self.payload == "bytes" else "name"

    def has_signature(self, head: bytes) -> bool:
        return head.startswith(_MAGIC)

    def decode_frames(self, frames: list[bytes]) -> list[Any]:
        return frames if self.payload == "bytes" else decode_sagemaker_records(frames)

    def make_parser(self, context: SplitContext, head: bytes, extent: Extent) -> Parser:
        return UnpackingParser(context, extent, _read, _Records)

    def make_encoder(self, url: str, check_head: CheckHead) -> Encoder:
        return FramingEncoder(_framed, self.name, self.payload)
