"""Where Arrow IPC's messages begin and end, from their FlatBuffers. pyarrow decodes the rest.

A `ValueError`, `IndexError` or `struct.error` says that the bytes are damaged.
"""

import struct
from typing import NamedTuple

MAGIC = b"ARROW1"
CONTINUATION = b"\xff" * 4
END, SCHEMA, DICTIONARY, BATCH = 0, 1, 2, 3

_EXPANSION = 3  # The assumed ratio of a compressed batch. Part of the shuffled order.
_LONGEST_HEADER = 1 << 27


class Message(NamedTuple):
    """A message's header. `size` counts the header and the body."""

    kind: int
    size: int
    rows: int = 0
    weight: int = 0
    dictionary: int = 0
    is_delta: bool = False


class Block(NamedTuple):
    """A message's place, as a file's footer lists it."""

    offset: int
    header_size: int
    body_size: int


class _Table(NamedTuple):
    """A FlatBuffers table, whose fields are known by their numbers."""

    data: bytes
    at: int

    def number(self, field: int, code: str) -> int:
        place = self._place(field)
        return _read(self.data, place, code) if place else 0

    def child(self, field: int) -> "_Table":
        if not (place := self._place(field)):
            raise ValueError("a header lacks a part")
        return _Table(self.data, place + _read(self.data, place, "I"))

    def has(self, field: int) -> bool:
        return bool(self._place(field))

    def blocks(self, field: int) -> list[Block]:
        if not self.has(field):
            return []
        at = self.child(field).at
        places = range(at + 4, at + 4 + 24 * _read(self.data, at, "I"), 24)
        return [Block(*struct.unpack_from("<QI4xQ", self.data, place)) for place in places]

    def children(self, field: int) -> "list[_Table]":
        at = self.child(field).at
        places = range(at + 4, at + 4 + 4 * _read(self.data, at, "I"), 4)
        return [_Table(self.data, place + _read(self.data, place, "I")) for place in places]

    def text(self, field: int) -> str:
        at = self.child(field).at
        return self.data[at + 4 : at + 4 + _read(self.data, at, "I")].decode()

    def _place(self, field: int) -> int:
        vtable, entry = self.at - _read(self.data, self.at, "i"), 4 + 2 * field
        if entry >= _read(self.data, vtable, "H"):
            return 0
        distance = _read(self.data, vtable + entry, "H")
        return distance and self.at + distance


def schema_metadata(message: bytes) -> list[tuple[str, str]]:
    """The pairs in a serialized schema. pyarrow gives them as a dict, which drops repeated keys."""
    schema = _Table(message, 8 + _read(message, 8, "I")).child(2)
    return [(pair.text(0), pair.text(1)) for pair in schema.children(2)]


def _read(data: bytes, at: int, code: str) -> int:
    if at < 0:
        raise ValueError("a header points outside itself")
    number: int = struct.unpack_from("<" + code, data, at)[0]
    return number


def header_size(start: bytes) -> int:
    """The size of the header that begins with these 8 bytes. Before Arrow 0.15, with 4."""
    prefix = 8 if start.startswith(CONTINUATION) else 4
    if (length := _read(start, prefix - 4, "I")) > _LONGEST_HEADER:
        raise ValueError("no message starts here")
    return prefix + length


def parse_header(header: bytes) -> Message:
    data = header[8 if header.startswith(CONTINUATION) else 4 :]
    if not data:
        return Message(END, len(header))
    root = _Table(data, _read(data, 0, "I"))
    kind, body, inner = root.number(1, "B"), root.number(3, "Q"), root.child(2)
    message = Message(kind, len(header) + body)
    if kind == DICTIONARY:
        return message._replace(dictionary=inner.number(0, "q"), is_delta=inner.number(2, "B") > 0)
    if kind == BATCH and (rows := inner.number(0, "q")) >= 0:
        return message._replace(rows=rows, weight=body * (_EXPANSION if inner.has(3) else 1))
    if kind != SCHEMA:
        raise ValueError("a message is no schema, dictionary or record batch")
    return message


def parse_footer(footer: bytes) -> tuple[bytes, list[Block], list[Block]]:
    """A file's schema as a message, and the places of its dictionaries and of its batches.

    Some writers leave no valid schema message at the file's start. So this makes one: a root
    offset, a vtable and a `Message` table, which points to the schema in the footer that follows.
    """
    root = _Table(footer, _read(footer, 0, "I"))
    version, to_schema = root.number(0, "h") or 4, 12 + root.child(1).at
    table = struct.pack("<I5H2xiIhB5x", 16, 10, 12, 8, 10, 4, 12, to_schema, version, SCHEMA)
    data = table + footer + bytes(-len(footer) % 8)
    return CONTINUATION + struct.pack("<I", len(data)) + data, root.blocks(2), root.blocks(3)
