"""The cache's files, which any number of processes share. Every method blocks.

    FOLDER/aioshard-blocks-v1/
        usage           the bytes that blocks take, as decimal text; its lock guards their creation
        claims          empty; a process locks one byte of it for each block that it is fetching
        XX/NAME         a block's bytes, then the CRC-32 of its name and those bytes

BlockNames are evicted at random. Epochs read in a cycle, so the block unused for longest is the one
that is needed next, and LRU would give a data set a little larger than the cache no hits at all.
"""

import fcntl
import os
import random
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from isal.isal_zlib import crc32

VERSION = 1

_SUBFOLDERS = [f"{number:02x}" for number in range(64)]
_OUR_FILE = re.compile(r"[0-9a-f]{32}(?:\.[0-9a-f]{16}\.part)?")
_DISK_BLOCK = 4096
_MOST_BUFFERS = 512  # For one `writev`; systems allow 1,024.
_ABANDONED_AFTER = 600.0  # Seconds after which a temporary file may be evicted.

_random = random.SystemRandom()


def _size_on_disk(size: int) -> int:
    return -(-size // _DISK_BLOCK) * _DISK_BLOCK


def _checksum(name: str, parts: list[bytes]) -> bytes:
    checksum = crc32(name.encode())
    for part in parts:
        checksum = crc32(part, checksum)
    return checksum.to_bytes(4, "little")


def _write_all(descriptor: int, parts: list[bytes], size: int) -> None:
    """Write with few system calls, since each must take the GIL again afterwards."""
    written = os.writev(descriptor, parts[:_MOST_BUFFERS])
    while written < size:
        written += os.write(descriptor, b"".join(parts)[written:])


class CacheFolder:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = os.path.abspath(os.path.expanduser(folder))
        self._root = os.path.join(self._folder, f"aioshard-blocks-v{VERSION}")
        self._claims: int | None = None
        self._claimed: set[str] = set()
        self._lock = threading.Lock()
        self._counted = False

    def prepare(self, max_size: int) -> None:
        """Raises `OSError` if blocks cannot be added."""
        os.makedirs(self._folder, exist_ok=True)
        with suppress(FileExistsError):
            os.mkdir(self._root, 0o700)
        with self._lock:
            if self._claims is None:
                self._claims = self._open("claims")
        with self._locked_usage() as usage_file:  # The limit may be lower than it was.
            _write_usage(usage_file, self._shrink(usage_file, max(0, max_size - _DISK_BLOCK)))

    def is_ours(self) -> bool:
        """Whether this user owns the folder. Another owner could plant false cache blocks."""
        try:
            return os.stat(self._root).st_uid == os.geteuid()
        except OSError:
            return True

    def close(self) -> None:
        if self._claims is not None:
            os.close(self._claims)
            self._claims = None

    def read(self, name: str, size: int) -> bytes | None:
        """The bytes of a cache block, or `None` if it is missing or fails its checksum."""
        try:
            descriptor = os.open(self._path(name), os.O_RDONLY)
            try:
                data, checksum = os.pread(descriptor, size, 0), os.pread(descriptor, 5, size)
            finally:
                os.close(descriptor)
        except OSError:
            return None
        return data if checksum == _checksum(name, [data]) else None

    def has(self, name: str) -> bool:
        return os.path.exists(self._path(name))

    def claim(self, name: str) -> bool:
        """Claim a cache block for fetching; false if taken. Claims end with their process."""
        with self._lock:
            if name in self._claimed:
                return False
            try:
                self._lock_claim(name, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                return False
            except OSError:
                pass  # Without locks, a block may be fetched twice, and nothing worse.
            self._claimed.add(name)
            return True

    def release(self, name: str) -> None:
        with self._lock, suppress(OSError):
            self._claimed.discard(name)
            self._lock_claim(name, fcntl.LOCK_UN)

    def write(self, name: str, parts: list[bytes], max_size: int) -> None:
        path, size = self._path(name), sum(map(len, parts)) + 4
        temporary = f"{path}.{os.urandom(8).hex()}.part"
        try:
            if (descriptor := self._reserve(temporary, size, max_size)) is None:
                return
            try:
                _write_all(descriptor, [*parts, _checksum(name, parts)], size)
            finally:
                os.close(descriptor)
            os.replace(temporary, path)
        except FileNotFoundError:
            pass  # The cache was cleared meanwhile.
        except OSError:
            with suppress(OSError):
                os.unlink(temporary)
            raise

    def usage(self) -> tuple[int, int]:
        """The number of blocks, and their bytes."""
        sizes = [size for _, size in self._files()]
        return len(sizes), sum(sizes)

    def clear(self) -> tuple[int, int]:
        """Remove every block, and give what `usage` was."""
        if not os.path.isdir(self._root):
            return 0, 0
        with self._locked_usage() as usage_file:
            files = list(self._files())
            for path, _ in files:
                with suppress(FileNotFoundError):
                    os.unlink(path)
            _write_usage(usage_file, 0)
        return len(files), sum(size for _, size in files)

    def _reserve(self, temporary: str, size: int, max_size: int) -> int | None:
        """Create the temporary file at full size under the lock, so that usage stays exact."""
        room = max_size - _DISK_BLOCK - _size_on_disk(size)
        if room < 0:
            return None
        with self._locked_usage() as usage_file:
            used = self._shrink(usage_file, room)
            _write_usage(usage_file, used if used > room else used + _size_on_disk(size))
            return _create(temporary, size) if used <= room else None

    def _shrink(self, usage_file: int, room: int) -> int:
        """Evict until the blocks fit the room, and give what they take."""
        text = os.pread(usage_file, 20, 0)
        used = int(text) if text.isdigit() else None
        # Crashes and manual deletions leave the recorded usage too high, so recount once.
        if used is None or (used > room and not self._counted):
            used, self._counted = self._count(), self._counted or used is not None
        if used > room and (used := used - self._evict(used - room)) > room:
            used = self._count()
        return used

    def _count(self) -> int:
        return sum(_size_on_disk(size) for _, size in self._files())

    def _evict(self, wanted: int) -> int:
        freed = 0
        for subfolder in _random.sample(_SUBFOLDERS, len(_SUBFOLDERS)):
            paths = list(self._paths(subfolder))
            while paths and freed < wanted:
                path = paths.pop(_random.randrange(len(paths)))
                with suppress(FileNotFoundError):
                    status = os.stat(path)
                    if (
                        not path.endswith(".part")
                        or time.time() - status.st_mtime > _ABANDONED_AFTER
                    ):
                        os.unlink(path)
                        freed += _size_on_disk(status.st_size)
            if freed >= wanted:
                break
        return freed

    def _files(self) -> Iterator[tuple[str, int]]:
        for subfolder in _SUBFOLDERS:
            for path in self._paths(subfolder):
                # A temporary file may be renamed between the listing and the `stat`.
                for name in dict.fromkeys([path, re.sub(r"\.\w{16}\.part$", "", path)]):
                    with suppress(FileNotFoundError):
                        status = os.stat(name)
                        yield name, status.st_size
                        break

    def _paths(self, subfolder: str) -> Iterator[str]:
        folder = os.path.join(self._root, subfolder)
        with suppress(FileNotFoundError, NotADirectoryError):
            yield from (f"{folder}/{n}" for n in os.listdir(folder) if _OUR_FILE.fullmatch(n))

    @contextmanager
    def _locked_usage(self) -> Iterator[int]:
        descriptor = self._open("usage")
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield descriptor
        finally:
            # A forked child may hold a copy of the descriptor, and closing would not unlock that.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)

    def _lock_claim(self, name: str, operation: int) -> None:
        if self._claims is not None:
            fcntl.lockf(self._claims, operation, 1, int(name[-12:], 16))

    def _open(self, name: str) -> int:
        return _open_private(os.path.join(self._root, name), os.O_RDWR | os.O_CREAT)

    def _path(self, name: str) -> str:
        return f"{self._root}/{_SUBFOLDERS[int(name[:2], 16) % len(_SUBFOLDERS)]}/{name}"


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)


def _create(path: str, size: int) -> int:
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    try:
        descriptor = _open_private(path, flags)
    except FileNotFoundError:
        os.mkdir(os.path.dirname(path), 0o700)
        descriptor = _open_private(path, flags)
    try:
        os.ftruncate(descriptor, size)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _write_usage(usage_file: int, used: int) -> None:
    os.pwrite(usage_file, b"%020d" % max(0, used), 0)
