"""Stand before local servers at `FAR`, on the same ports, and hold what clients send for 30 ms.

`python -m tests.benchmarks.delay PORT...` answers each line of its input with the bytes that the
servers have sent through it, and ends with its input.
"""

import argparse
import asyncio
import sys
import time
from contextlib import nullcontext, suppress
from functools import partial

import uvloop

NEAR, FAR = "127.0.0.1", "127.0.0.2"
DELAY = 0.03
# How a NameNode names a DataNode: in a redirect, and as a protobuf string of nine bytes.
NAMINGS = [(f"{lead}{NEAR}".encode(), f"{lead}{FAR}".encode()) for lead in ("http://", "\x09")]
CHUNK = 1 << 20

carried = 0


async def take_requests(client, held):
    with suppress(OSError):
        while data := await client.read(CHUNK):
            held.put_nowait((time.monotonic() + DELAY, data))
    held.put_nowait((0, b""))


async def when_due(held):
    due, data = await held.get()
    await asyncio.sleep(due - time.monotonic())
    return data


async def pass_requests(data, held, server):
    while data:
        server.write(data)
        data = await when_due(held)
    server.close()


async def relay(port, renames, turn, from_client, to_client):
    global carried
    held = asyncio.Queue()
    tasks = [asyncio.create_task(take_requests(from_client, held))]
    with suppress(OSError, RuntimeError):  # uvloop's word for writing to a closed connection.
        if first := await when_due(held):
            async with turn:
                from_server, to_server = await asyncio.open_connection(NEAR, port, limit=CHUNK)
                tasks.append(asyncio.create_task(pass_requests(first, held, to_server)))
                try:
                    while data := await from_server.read(CHUNK):
                        for near, far in NAMINGS if renames else ():
                            data = data.replace(near, far)
                        carried += len(data)
                        to_client.write(data)
                        await to_client.drain()
                finally:
                    to_server.close()
    to_client.close()
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ports", type=int, nargs="+")
    parser.add_argument("--namenode", type=int, nargs="*", default=[], help="a NameNode's ports")
    parser.add_argument("--serial", action="store_true", help="the server takes few connections")
    arguments = parser.parse_args()
    turn = asyncio.Semaphore(4) if arguments.serial else nullcontext()
    for port in arguments.ports + arguments.namenode:
        serve = partial(relay, port, port in arguments.namenode, turn)
        await asyncio.start_server(serve, FAR, port, backlog=4096)
    while await asyncio.to_thread(sys.stdin.readline):
        print(carried, flush=True)


if __name__ == "__main__":
    uvloop.run(main())
