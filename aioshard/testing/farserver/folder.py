"""A folder's regular files, seen as keys. No link is followed, so no key leads outside it."""

import os
import stat
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache

# Without O_NONBLOCK, opening a named pipe would hang the whole store.
_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_NOT_NAMES = frozenset(("", ".", ".."))
_AFTER_ALL = chr(0x10FFFF)
# Seconds. Clocks of file systems are coarse: a folder that changed just now may change again
# and keep its time stamp.
_SETTLED_AFTER = 2.0


class Folder:
    def __init__(self, root: str):
        self._root = root
        self._known: dict[str, tuple[tuple[int, int], list[str]]] = {}

    def open(self, key: str) -> tuple[int, os.stat_result]:
        """A descriptor, which the caller closes, and the status of the file behind it."""
        first, *rest = parts = key.split("/")
        if "\0" in key or not _NOT_NAMES.isdisjoint(parts):
            raise FileNotFoundError(key)
        file = os.open(f"{self._root}/{first}", _FLAGS)
        for part in rest:
            parent = file
            try:
                file = os.open(part, _FLAGS, dir_fd=parent)
            finally:
                os.close(parent)
        status = os.fstat(file)
        if not stat.S_ISREG(status.st_mode):
            os.close(file)
            raise FileNotFoundError(key)
        return file, status

    def scan(
        self, prefix: str, delimiter: str, after: str
    ) -> Iterator[tuple[str, os.stat_result | None]]:
        """The keys past `after`, in order, with their status; common prefixes have none."""
        names = cache(self._names)
        keys = _walk(names, "", prefix, after)
        while (key := next(keys, None)) is not None:
            if delimiter and (cut := key.find(delimiter, len(prefix))) >= 0:
                common = key[: cut + len(delimiter)]
                if common > after:
                    yield common, None
                keys = _walk(names, "", prefix, common + _AFTER_ALL)
                continue
            try:
                status = os.lstat(f"{self._root}/{key}")
            except OSError:
                continue
            yield key, status

    def _names(self, directory: str) -> list[str]:
        """The keys and the folders (with their "/") directly in `directory`, sorted.

        They are remembered, or each page of a large folder would cost as much as all of it.
        """
        path = f"{self._root}/{directory}"
        names: list[str] = []
        with suppress(OSError):
            status = os.stat(path)
            stamp = status.st_ino, status.st_ctime_ns
            if (known := self._known.get(directory)) and known[0] == stamp:
                return known[1]
            settled = time.time() - status.st_ctime > _SETTLED_AFTER
            with os.scandir(path) as entries:
                for entry in entries:
                    if not (entry.name.isascii() or _is_utf8(entry.name)):
                        continue
                    if entry.is_file(follow_symlinks=False):
                        names.append(directory + entry.name)
                    elif entry.is_dir(follow_symlinks=False):
                        names.append(f"{directory}{entry.name}/")
            if settled:
                self._known[directory] = stamp, names
        names.sort()
        return names


def _walk(
    names_in: Callable[[str], list[str]], directory: str, prefix: str, after: str
) -> Iterator[str]:
    names = names_in(directory)
    lowest = max(prefix, after)
    # One step back, since the folder that holds `lowest` sorts before it.
    for index in range(max(bisect_left(names, lowest) - 1, 0), len(names)):
        name = names[index]
        if name > prefix and not name.startswith(prefix):
            return
        if not name.endswith("/"):
            if name >= prefix and name > after:
                yield name
        elif name > lowest or lowest.startswith(name):
            yield from _walk(names_in, name, prefix, after)


def _is_utf8(name: str) -> bool:
    return name.encode(errors="ignore") == os.fsencode(name)
