"""Decompressing a whole shard, member after member, with bounded output."""

from collections import deque

from aioshard.arguments import KIB
from aioshard.errors import CorruptError
from aioshard.formats.compression import MAGIC_SIZE, Codec
from aioshard.formats.members import Member

_SMALLEST_SLICE = 32 * KIB
_STEADY_SLICE = 64 * KIB
_STEADY_OUTPUT = 256 * KIB


class Inflater:
    """Decompresses the chunks that it is fed.

    A codec that meets damage loses the output of that call. With `steady`, the calls are the same
    however the chunks arrive, so that skipping the damage gives the same records every time.
    """

    def __init__(self, codec: Codec, url: str, *, steady: bool = False) -> None:
        self._codec = codec
        self._url = url
        self._steady = steady
        self._input: deque[memoryview] = deque()
        self._new_chunks: list[bytes] = []
        self._partial_slice = bytearray()
        self._member: Member | None = None
        self._partial_magic = b""
        self._more_output = self._ended = False
        self._member_size = self._produced = 0
        self._slice = 1 << 62
        self._fault: CorruptError | None = None
        self.waiting = 0
        """Compressed bytes that have been fed and not yet used."""

    @property
    def needs_input(self) -> bool:
        has_input = self._new_chunks or self._input
        return not (has_input or self._more_output or self._fault or self._ended)

    def feed(self, data: bytes) -> None:
        """Add a chunk; an empty one marks the end."""
        self._ended = not data
        self.waiting += len(data)
        if not self._steady:
            if data:
                self._new_chunks.append(data)
            return
        pending = self._partial_slice
        pending += data
        while len(pending) >= _STEADY_SLICE or (self._ended and pending):
            self._input.append(memoryview(pending[:_STEADY_SLICE]))
            del pending[:_STEADY_SLICE]

    def inflate(self, limit: int) -> list[bytes]:
        """About `limit` bytes at most. Raises once the bytes before a fault have been given."""
        if self._new_chunks:  # One call for all, since each call must wait for the GIL.
            self._input.append(memoryview(b"".join(self._new_chunks)))
            self._new_chunks = []
        output: list[bytes] = []
        while limit > 0 and self._fault is None and (self._input or self._more_output):
            try:
                data = self._step(_STEADY_OUTPUT if self._steady else limit)
            except MemoryError:
                raise
            except Exception as error:  # Each codec has its own, with no common base.
                self._fault = self._corrupt(f"is damaged or unsupported ({error})")
                break
            if data:
                output.append(data)
                self._produced += len(data)
                limit -= len(data)
        if not output:
            if self._fault is not None:
                raise self._fault
            if self._ended and (self._member or self._partial_magic):
                raise self._corrupt("is cut short")
        return output

    @property
    def finished(self) -> bool:
        unfinished = self._input or self._member or self._partial_magic or self._fault
        return self._ended and not (self._new_chunks or unfinished)

    def _step(self, limit: int) -> bytes:
        data = memoryview(b"") if self._more_output else self._next_slice()
        if self._member is None:
            if self._codec.padded and self._member_size and data[0] == 0:
                data = memoryview(bytes(data).lstrip(b"\0"))
                if not data:
                    return b""
            if self._codec.narrow is not None:
                if self._partial_magic:
                    data, self._partial_magic = memoryview(self._partial_magic + data), b""
                if len(data) < MAGIC_SIZE:
                    self._partial_magic = bytes(data)
                    return b""
                self._codec = self._codec.narrow(bytes(data[:MAGIC_SIZE]))
            self._member, self._member_size = self._codec.member(), 0
        member = self._member
        self._member_size += len(data)
        output = member.decompress(data, limit)
        # A full buffer may hide more, whatever `needs_input` says.
        self._more_output = not member.eof and (len(output) == limit or not member.needs_input)
        if member.eof:
            self._member = None
            if unused := member.unused_data:
                self._input.appendleft(memoryview(unused))
                self.waiting += len(unused)
            # The codec copies what follows a member, so small members get small slices.
            self._slice = max(_SMALLEST_SLICE, 2 * (self._member_size - len(unused)))
        return output

    def _next_slice(self) -> memoryview:
        data = self._input.popleft()
        if len(data) > self._slice and not self._steady:
            self._input.appendleft(data[self._slice :])
            data = data[: self._slice]
            self._slice *= 2
        self.waiting -= len(data)
        return data

    def _corrupt(self, problem: str) -> CorruptError:
        return CorruptError(
            f"the {self._codec.name} data {problem}; write or copy the file again",
            url=self._url,
            offset=self._produced,
        )
