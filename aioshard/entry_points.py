"""The stores and formats that installed packages add."""

import glob
import os
import sys
from contextlib import suppress
from functools import lru_cache


def any_entry_points(group: str) -> bool:
    """A tenth of the cost of `importlib.metadata`, which every process would otherwise pay."""
    for folder in sys.path:
        with suppress(OSError):
            path = os.path.abspath(folder)
            if group in _groups_in(path, os.stat(path).st_mtime_ns):
                return True
    return False


@lru_cache(maxsize=256)
def _groups_in(folder: str, changed_at: int) -> set[str]:
    groups: set[str] = set()
    for path in glob.glob(f"{glob.escape(folder)}/*-info/entry_points.txt"):
        with suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
            groups.update(line.strip()[1:-1] for line in file if line.startswith("[aioshard."))
    return groups
