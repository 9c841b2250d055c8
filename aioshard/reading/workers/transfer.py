"""Sending jobs and results between processes.

A large pickle goes in a file in shared memory. Through a pipe it would take a system call for every
64 KiB, after each of which the parent waits for the GIL while the caller is busy. A file is written
over in place, which takes a fifth of the time of filling a new one.
"""

import os
import pickle
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from aioshard.reading.workers.pickling import Pickler

Sent = int | bytes
"""The size of the pickle at the start of the file, or else the pickle."""

_PIPE_BYTES = 8 << 10  # Up to here, the pipe is cheaper than a file.
_MOST_BUFFERS = 1024  # For one `writev`.


def dump(value: object, path: str) -> Sent:
    chunks: list[Any] = []  # The pickler hands over large buffers without copying them.
    Pickler(SimpleNamespace(write=chunks.append)).dump(value)
    buffers = [pickle.PickleBuffer(chunk).raw() for chunk in chunks]
    if (size := sum(map(len, buffers))) > _PIPE_BYTES:
        with suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            lows = range(0, len(buffers), _MOST_BUFFERS)
            if size == sum(os.writev(file.fileno(), buffers[n : n + _MOST_BUFFERS]) for n in lows):
                return size
        with suppress(OSError):  # Shared memory is full, as it soon is in a container.
            os.unlink(path)
    return b"".join(buffers)


def read(sent: Sent, path: str) -> bytes:
    """The pickle that `dump` made."""
    if isinstance(sent, bytes):
        return sent
    with open(path, "rb") as file:
        return file.read(sent)
