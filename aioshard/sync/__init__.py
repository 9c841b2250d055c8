"""The same names and arguments without `await`.

A client fetches on a thread of its own; records are cut and decoded on the caller's.
"""

from aioshard.sync.client import Client, ls, mix, open
from aioshard.sync.reader import Reader

__all__ = ["Client", "Reader", "ls", "mix", "open"]
