"""A shard's bytes that wait to make up a part: in memory while there is room, or else on disk."""

import errno
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from aioshard.errors import UnavailableError
from aioshard.runtime.threads import Threads
from aioshard.writing.room import Room


class SpoolFolder:
    """Private, made when first needed, and shared by one writer's shards. Its methods block."""

    def __init__(self, room: Room) -> None:
        self.room = room
        self._path: str | None = None
        self._removed = False
        self._lock = threading.Lock()

    def append(self, name: str, parts: list[bytes]) -> None:
        with self._lock:
            if self._removed:
                return
            self._path = self._path or tempfile.mkdtemp(prefix="aioshard-")
            with open(os.path.join(self._path, name), "ab") as file:
                file.writelines(parts)

    def take(self, name: str, size: int) -> bytes:
        """A cleaner of temporary files may have removed what was appended earlier."""
        assert self._path is not None
        with open(os.path.join(self._path, name), "rb") as file:
            os.unlink(file.name)
            data = file.read()
        if len(data) != size:
            raise OSError(errno.EIO, "a file there has lost data")
        return data

    def remove(self) -> None:
        with self._lock:
            self._removed = True
            if self._path is not None:
                shutil.rmtree(self._path, ignore_errors=True)


@contextmanager
def _spooling() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnavailableError(
            f"cannot spool to the temporary folder ({error.strerror}); free some space, "
            "set TMPDIR, or raise memory"
        ) from error


class Spool:
    def __init__(self, folder: SpoolFolder, name: str, threads: Threads) -> None:
        self._folder = folder
        self._name = name
        self._threads = threads
        self._parts: list[bytes] = []
        self._in_memory = self.size = 0

    async def add(self, data: bytes) -> None:
        self._parts.append(data)
        self._in_memory += len(data)
        self.size += len(data)
        self._folder.room.for_filling -= len(data)
        if self._folder.room.for_filling < 0:
            with _spooling():
                await self._threads.run(self._folder.append, self._name, self.release())

    async def take(self) -> bytes:
        on_disk = self.size - self._in_memory
        parts, self.size = self.release(), 0

        if on_disk:
            with _spooling():
                parts.insert(0, await self._threads.run(self._folder.take, self._name, on_disk))
        # Not on a thread: each would keep freed parts in an allocator's arena of its own.
        return b"".join(parts)

    def release(self) -> list[bytes]:
        parts, self._parts = self._parts, []
        self._folder.room.for_filling += self._in_memory
        self._in_memory = 0
        return parts
