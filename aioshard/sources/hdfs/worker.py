"""The process that runs hdfs-native, whose threads would not survive a fork of the caller's.

It is run by its path, and imports nothing of aioshard. Each request comes on a socket of its own,
which is passed over standard input. It ends when that closes.

A frame is a kind, a length and a body. A request is JSON and then data; its answer is any number
of data frames, and then an end or an error.
"""

import asyncio
import json
import os
import socket
import struct
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import cache
from typing import Any

HEADER = struct.Struct("!cQ")
DATA, END, ERROR = b"d", b"e", b"x"

_PAGE = 1000  # Entries.
_STRIDE = 1 << 20  # Bytes asked for at once. The library's streams read ahead without a bound.


async def send(connection: socket.socket, kind: bytes, body: bytes = b"") -> None:
    loop = asyncio.get_running_loop()
    await loop.sock_sendall(connection, HEADER.pack(kind, len(body)))
    if body:
        await loop.sock_sendall(connection, body)


async def receive(connection: socket.socket) -> tuple[bytes, bytes]:
    kind, size = HEADER.unpack(await _exactly(connection, HEADER.size))
    return kind, await _exactly(connection, size)


async def _exactly(connection: socket.socket, size: int) -> bytes:
    parts = []
    while size:
        parts.append(await asyncio.get_running_loop().sock_recv(connection, min(size, _STRIDE)))
        if not parts[-1]:
            raise ConnectionResetError
        size -= len(parts[-1])
    return b"".join(parts)


@cache
def _client(root: str, settings: str) -> Any:
    from hdfs_native import AsyncClient

    return AsyncClient(root or None, json.loads(settings))


def _row(status: Any) -> list[Any]:
    return [status.path.rpartition("/")[2], status.isdir, status.length, status.modification_time]


async def _list(client: Any, paths: list[str], prefix: str) -> AsyncIterator[bytes]:
    pages: asyncio.Queue[bytes | None] = asyncio.Queue()

    async def one(number: int, path: str) -> None:
        rows, seen = [], 0
        with suppress(FileNotFoundError):
            async for status in client.list_status(path):
                row, seen = _row(status), seen + 1
                if status.path != path and row[0].startswith(prefix):  # A file lists itself.
                    rows.append(row)
                if seen % _PAGE == 0:
                    pages.put_nowait(json.dumps([number, rows]).encode())
                    rows = []
        pages.put_nowait(json.dumps([number, rows]).encode())

    tasks = [asyncio.create_task(one(*each)) for each in enumerate(paths)]
    everything = asyncio.gather(*tasks)
    everything.add_done_callback(lambda _: pages.put_nowait(None))
    try:
        while page := await pages.get():
            yield page
        await everything
    finally:
        for task in tasks:
            task.cancel()


async def _write(client: Any, path: str, data: bytes, append: bool) -> None:
    from hdfs_native import WriteOptions

    opening = client.append(path) if append else client.create(path, WriteOptions(overwrite=True))
    async with await opening as file:
        if data:
            await file.write(data)


async def _perform(client: Any, request: list[Any], data: bytes) -> AsyncIterator[bytes]:
    match request:
        case ["stat", path]:
            status = await client.get_file_info(path)
            yield json.dumps([*_row(status), status.blocksize or 0]).encode()
        case ["list", paths, prefix]:
            async for page in _list(client, paths, prefix):
                yield page
        case ["read", path, start, stop]:
            file = await client.read(path)
            stop = file.size if stop is None else min(stop, file.size)  # Past the end, it panics.
            for offset in range(start, stop, _STRIDE):
                yield await file.read_range(offset, min(_STRIDE, stop - offset))
        case ["write", path, append]:
            # A file that is left open would keep its lease, and refuse the next attempt.
            await asyncio.shield(_write(client, path, data, append))
        case ["rename", path, target, overwrite]:
            await client.rename(path, target, overwrite)
        case ["delete", path]:
            await client.delete(path)


async def _answer(connection: socket.socket, request: bytes, data: bytes) -> None:
    root, settings, *operation = json.loads(request)
    try:
        async for body in _perform(_client(root, settings), operation, data):
            await send(connection, DATA, body)
    except asyncio.CancelledError:
        raise
    except BaseException as error:  # A panic is no `Exception`.
        await send(connection, ERROR, json.dumps([type(error).__name__, str(error)]).encode())
    else:
        await send(connection, END)


async def _serve(connection: socket.socket) -> None:
    connection.setblocking(False)
    with connection, suppress(OSError):
        (_, request), (_, data) = await receive(connection), await receive(connection)
        answering = asyncio.create_task(_answer(connection, request, data))
        try:
            await asyncio.get_running_loop().sock_recv(connection, 1)  # Until the caller hangs up.
        finally:
            answering.cancel()
            await asyncio.gather(answering, return_exceptions=True)


async def _main() -> None:
    control = socket.socket(fileno=0)
    serving: set[asyncio.Task[None]] = set()

    def accept() -> None:
        message, descriptors, *_ = socket.recv_fds(control, 1, 1)
        if not message:
            os._exit(0)
        for descriptor in descriptors:
            serving.add(task := asyncio.create_task(_serve(socket.socket(fileno=descriptor))))
            task.add_done_callback(serving.discard)

    asyncio.get_running_loop().add_reader(control, accept)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(_main())
