"""Making a local file appear whole or not at all. Everything here blocks."""

import errno
import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from aioshard.arguments import MIB

# Bytes between two looks at whether the file is still wanted.
_BLOCK = 16 * MIB
# What FAT, SMB and FUSE mounts say when asked for a hard link.
_NO_LINKS = (errno.EPERM, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EMLINK, errno.EXDEV)


def write_whole(path: str, data: bytes, overwrite: bool, abandoned: threading.Event) -> None:
    """Raises `FileExistsError` only if `path` itself is taken."""
    folder = os.path.dirname(path) or "."
    with suppress(FileExistsError):  # A file in the folder's place fails the next step.
        os.makedirs(folder, exist_ok=True)
    # Listings pass over a hidden name. The target's own may be too long to add to.
    draft = os.path.join(folder, f".aioshard-{os.urandom(12).hex()}.tmp")
    try:
        with open(draft, "xb") as file:  # Not `tempfile`, whose files ignore the umask.
            for start in range(0, len(data), _BLOCK):
                if abandoned.is_set():
                    return
                file.write(memoryview(data)[start : start + _BLOCK])
            file.flush()
            os.fsync(file.fileno())
        if abandoned.is_set():
            return
        if overwrite:
            os.replace(draft, path)
        else:
            _claim(draft, path, folder)
    finally:
        with suppress(OSError):
            os.unlink(draft)
    # The name should outlast a power cut too, but not every file system can sync a folder.
    with suppress(OSError), _opened(folder) as descriptor:
        os.fsync(descriptor)


def _claim(draft: str, path: str, folder: str) -> None:
    try:
        os.link(draft, path)
        return
    except OSError as error:
        if error.errno not in _NO_LINKS:
            raise
    # A placeholder or a lock file would outlive a killed writer. This lock does not.
    with _opened(folder) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        try:
            if os.path.lexists(path):
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
            os.rename(draft, path)
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # A forked child may share the descriptor.


@contextmanager
def _opened(folder: str) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
