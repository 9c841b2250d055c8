"""WebDataset samples: runs of tar members whose names agree up to the first dot.

A sample is given only when the next one's first header, or the end marker, shows that it has all
its fields.
"""

from dataclasses import dataclass
from typing import Any

from aioshard.arguments import MIB
from aioshard.errors import CorruptError
from aioshard.formats.base import Cutter, Extent, Format, too_long
from aioshard.formats.tape import Steps, Tape, TapeCutter, TapeFrames
from aioshard.formats.tar_headers import (
    BLOCK,
    is_header,
    name_in,
    pax_records,
    size_in,
    until_nul,
    usual_file,
)
from aioshard.protocols import SplitContext

_ZEROS = bytes(BLOCK)
_END_MARKER = 2 * _ZEROS

# The types of member.
_FILES = b"0\x007S"
_WITHOUT_DATA = b"123456"  # Links, devices, folders and pipes, whatever size they declare.
_EXTENSIONS = b"xXgLK"
_GLOBAL, _LONG_NAME, _LONG_LINK, _SPARSE = b"gLKS"

# Headers and padding are measured apart from the fields, so that a small max_record counts data.
_FRAMING_ALWAYS_ALLOWED = 1 * MIB


@dataclass(slots=True)
class _Member:
    start: int
    headers: list[bytes]
    """As stored, with the extended ones and their data."""
    name: bytes
    size: int
    is_file: bool
    is_sparse: bool


class _Samples(TapeFrames):
    """A sample's note is its members in pieces. Their data are the objects that its frame holds."""

    __slots__ = ()

    def stored(self, index: int) -> bytes:
        return b"".join(self.notes[self.starts()[index]])

    def bare(self, index: int) -> bytes:
        return b"".join([*self.notes[self.starts()[index]], _END_MARKER])

    def envelope(self) -> tuple[bytes, bytes]:
        return b"", _END_MARKER


class _Archive:
    """Reads members up to an end marker, and gathers them in the open sample."""

    _fault: str | None
    """Why the open sample is damaged. Its further members are passed over."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._most_data = tape.context.max_record
        self._most_framing = max(self._most_data, _FRAMING_ALWAYS_ALLOWED)
        self._open(None, tape.offset)

    def read(self, block: bytes) -> Steps[None]:
        tape = self._tape
        member = yield from self._read_headers(block)
        while member is not None:
            place = _key_and_field(member.name) if member.is_file else None
            if place is not None and place[0] != self._key:
                self._close(member.start)
                self._open(place[0], member.start)
                if tape.is_full:
                    yield False
            if place is not None and self._accepts(member, place[1]):
                yield from self._read_field(member, place[1])
            elif not (yield from tape.skip(member.size + -member.size % BLOCK)):
                raise self._cut_short(member.start)
            member = self._usual_member()
            if member is None:
                member = yield from self._read_headers((yield from tape.take(BLOCK)))
        yield from self._read_end_marker()

    def _usual_member(self) -> _Member | None:
        tape = self._tape
        data, at = tape.data, tape.at
        if (found := usual_file(data, at, self._most_data)) is None:
            return None
        name, size, tape.at = found
        return _Member(tape.base + at, [data[at : tape.at]], name, size, True, False)

    def _read_headers(self, block: bytes) -> Steps[_Member | None]:
        """The member that starts with this block, unless the end marker does."""
        tape, headers = self._tape, list[bytes]()
        start = tape.offset - len(block)
        extended: dict[bytes, bytes] = {}
        try:
            while True:
                if block == _ZEROS:
                    if extended:
                        raise ValueError("an extended tar header has no member after it")
                    return None
                if len(block) < BLOCK:
                    raise self._cut_short(start, between_members=not block and not headers)
                if not is_header(block):
                    raise ValueError("a tar header fails its checksum")
                headers.append(block)
                kind = block[156]
                if kind not in _EXTENSIONS:
                    break
                size = size_in(block)
                if size > self._most_data or tape.offset - start > self._most_framing:
                    raise too_long(tape.context, start)
                headers.append(data := (yield from tape.take(size + -size % BLOCK)))
                if len(data) < size:
                    raise self._cut_short(start)
                _extend(extended, kind, data[:size])
                block = yield from tape.take(BLOCK)
            size = 0 if kind in _WITHOUT_DATA else int(extended.get(b"size") or size_in(block))
        except CorruptError:
            raise
        except ValueError as error:
            raise tape.malformed(str(error), start) from None
        name = extended.get(b"GNU.sparse.name") or extended.get(b"path") or name_in(block)
        if kind == _SPARSE and block[482]:  # Its map of holes goes on in further blocks.
            while any((yield from tape.take(BLOCK))[504:505]):
                pass
        sparse = (
            kind == _SPARSE or b"GNU.sparse.size" in extended or b"GNU.sparse.major" in extended
        )
        return _Member(start, headers, name, size, kind in _FILES, sparse)

    def _accepts(self, member: _Member, field: str) -> bool:
        if self._fault is None and (field in self._fields or member.is_sparse):
            self._fault = (
                f"the field {field!r} of the sample {self._key!r} is a sparse file; pack it "
                "without tar's --sparse"
                if member.is_sparse
                else f"the sample {self._key!r} has the field {field!r} twice; rename one member"
            )
        return self._fault is None

    def _read_field(self, member: _Member, field: str) -> Steps[None]:
        tape, size, padding_size = self._tape, member.size, -member.size % BLOCK
        self._data_size += size
        self._framing_size += tape.offset - member.start + padding_size
        if self._data_size > self._most_data or self._framing_size > self._most_framing:
            raise too_long(tape.context, self._start)
        data = yield from tape.take(size)
        padding = yield from tape.take(padding_size)
        if len(data) < size or len(padding) < padding_size:
            raise self._cut_short(member.start)
        self._fields[field] = data
        self._pieces += (*member.headers, data, padding)

    def _read_end_marker(self) -> Steps[None]:
        tape = self._tape
        start = tape.offset - BLOCK
        second = yield from tape.take(BLOCK)
        if any(second):
            raise tape.malformed("a tar header is all zeros", start)
        self._close(start)
        if len(second) < BLOCK:
            raise tape.cut_short(start, "inside tar's end marker")
        yield False  # So the place after this sample is the marker, wherever chunks end.

    def _open(self, key: str | None, start: int) -> None:
        self._key = key
        self._start = start
        self._fields: dict[str, Any] = {"__key__": key}
        self._pieces: list[bytes] = []
        self._data_size = self._framing_size = 0
        self._fault = None

    def _close(self, end: int) -> None:
        if self._fault is not None:
            self._tape.give_damaged(self._fault, self._start, end)
        elif self._key is not None:
            self._tape.give(self._fields, self._start, end, self._pieces)

    def _cut_short(self, start: int, *, between_members: bool = False) -> CorruptError:
        """The open sample may lack fields, so it is the first that is lost."""
        where = "without tar's end marker" if between_members else "inside a tar member"
        return self._tape.cut_short(start if self._key is None else self._start, where)


def _extend(extended: dict[bytes, bytes], kind: int, data: bytes) -> None:
    if kind == _LONG_NAME:
        extended.setdefault(b"path", until_nul(data))
    elif kind == _GLOBAL:
        # Honouring these would make a sample depend on where reading began.
        if any(map(pax_records(data).get, (b"path", b"size"))):
            raise ValueError("a global PAX header gives all members one name or size")
    elif kind != _LONG_LINK:
        extended.update(pax_records(data))


def _key_and_field(stored_name: bytes) -> tuple[str, str] | None:
    """As WebDataset reads a name, oddities included; `None` for a member that it passes over."""
    name = stored_name.decode("utf-8", "surrogateescape")
    base = name.rfind("/") + 1
    dot = name.find(".", base)
    if dot <= 0 or (dot == base and "." in name[: base - 1].rpartition("/")[2]):
        return None
    if name.startswith("__") and name[2:].partition("/")[0].endswith("__"):
        return None
    return name[:dot], name[dot + 1 :].lower()


def _read(tape: Tape) -> Steps[None]:
    block = yield from tape.take(BLOCK)
    while True:
        yield from _Archive(tape).read(block)
        # Zeros fill the writer's last buffer. After them, `cat` may have put another archive.
        while _ZEROS.startswith(block := (yield from tape.take(BLOCK))):
            if not block:
                return


def _copies(samples: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return list(map(dict.copy, samples))


@dataclass(frozen=True, kw_only=True)
class Tar(Format[dict[str, Any]]):
    """WebDataset samples, such as `{"__key__": "a", "jpg": b"…", "cls": b"7"}`."""

    name = "tar"
    suffixes = (".tar", ".tgz")
    _columns_by = "name"

    def _has_head(self, head: bytes) -> bool:
        return len(head) >= BLOCK

    def _recognises(self, head: bytes) -> bool:
        # The oldest headers have no magic. The NUL keeps digits in text from passing for one.
        return len(head) >= BLOCK and b"\0" in head[:BLOCK] and is_header(head[:BLOCK])

    def _cutter(self, context: SplitContext, head: bytes, extent: Extent) -> Cutter:
        return TapeCutter(context, extent, _read, _Samples, _copies)
