"""Child processes that are always reaped, and the sockets by which we talk to them."""

import asyncio
import os
import signal
import socket
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO

from aioshard.arguments import MIB
from aioshard.errors import SpecError, UnavailableError

_POLL = 0.005  # Seconds between checks of a child that is about to end.


def socket_pair(url: str) -> tuple[socket.socket, socket.socket]:
    """Our end, which does not block, and a child's."""
    try:
        ours, theirs = socket.socketpair()
    except OSError as error:
        raise UnavailableError(f"cannot open a socket: {error.strerror}", url=url) from None
    ours.setblocking(False)
    theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, MIB)
    return ours, theirs


def disconnect(connection: socket.socket) -> None:
    with suppress(OSError):  # Closing alone says nothing while a forked child has a copy.
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()


class Child:
    """A child process. The socket `connection` is its standard input and output."""

    def __init__(
        self, arguments: Sequence[str], environment: Mapping[str, str], errors: IO[bytes], url: str
    ) -> None:
        self.connection, theirs = socket_pair(url)
        try:
            # In a session of its own, so that what a wrapper script starts is ended with it.
            self._process = subprocess.Popen(
                arguments,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=errors,
                env=environment,
                start_new_session=True,
            )
        except OSError as error:
            self.connection.close()
            kind = SpecError if error.filename else UnavailableError
            raise kind(f"cannot run {arguments[0]}: {error.strerror}", url=url) from None
        finally:
            theirs.close()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    async def status(self) -> int:
        while self.alive:
            await asyncio.sleep(_POLL)
        return self._process.returncode

    def kill(self) -> None:
        if self._process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    async def aclose(self) -> None:
        self.kill()
        try:
            await self.status()
        finally:
            self._process.wait()  # If we are cancelled again: a killed process ends at once.
            disconnect(self.connection)
