"""Files as plain bytes, in the chunks in which they arrive."""

import io
import os
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any, Unpack

from aioshard import ClientOptions, Shard, SplitContext, sync
from aioshard.formats.compression import detect_codec

_HEAD_SIZE = 16


class Chunks:
    """A format whose records are the chunks themselves."""

    async def split(
        self, chunks: AsyncIterator[bytes], context: SplitContext, /
    ) -> AsyncGenerator[list[bytes], None]:
        async for chunk in chunks:
            yield [chunk]


class _Stream(io.RawIOBase):
    def __init__(self, reader: sync.Reader[bytes]) -> None:
        self._reader = reader
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._rest:
            if (chunk := next(self._reader, None)) is None:
                return 0
            self._rest = memoryview(chunk)
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size

    def close(self) -> None:
        self._reader.close()
        super().close()


def open_text(
    spec: str | Shard, encoding: str, **options: Unpack[ClientOptions]
) -> io.TextIOWrapper:
    """A shard as a text file. Decoding is strict, and only LF, untranslated, ends a line."""
    reader = sync.open(spec, format=Chunks(), **options).__enter__()
    return io.TextIOWrapper(io.BufferedReader(_Stream(reader)), encoding, newline="\n")


def open_lines(url: str, encoding: str) -> io.TextIOWrapper:
    """As `open_text`, but an uncompressed local file is opened directly, with no thread."""
    if os.path.isfile(url):
        with open(url, "rb") as file:
            is_plain = detect_codec(url, file.read(_HEAD_SIZE)) is None
        if is_plain:
            return open(url, encoding=encoding, newline="\n")
    return open_text(Shard(url), encoding)
