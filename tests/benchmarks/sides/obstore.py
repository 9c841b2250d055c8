"""obstore, driven for speed: an ordered sliding window of ranged reads."""

import asyncio
import datetime  # noqa: F401  (obstore would import it on the clock)
from io import BytesIO

import obstore
from obstore.store import S3Store

from tests.benchmarks.job import BATCH

PART = 8 << 20
# Bytes. `readlines` is fastest on pieces that stay in the processor's cache.
PIECE = 256 << 10


def connect(setting):
    options = setting.storage_options
    return S3Store(
        "data",
        endpoint=options["endpoint_url"],
        access_key_id=options["key"],
        secret_access_key=options["secret"],
        region=options["region_name"],
        client_options={"allow_http": True},
    )


async def request_parts(store, prefix, slots, requests):
    """Start a read whenever a slot is free. Reading begins with the listing's first page."""
    pages = asyncio.Queue()

    async def list_ahead():
        async for page in obstore.list(store, prefix, chunk_size=1000):
            pages.put_nowait(page)
        pages.put_nowait(None)

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(list_ahead())
        while page := await pages.get():
            for entry in page:
                path, size = entry["path"], entry["size"]
                for start in range(0, size, PART):
                    await slots.acquire()
                    # This runs at once on obstore's own threads, and needs no task.
                    end = min(start + PART, size)
                    requests.put_nowait(obstore.get_range_async(store, path, start=start, end=end))
    requests.put_nowait(None)


async def lines(setting, tally):
    slots, requests = asyncio.Semaphore(setting.window), asyncio.Queue()
    ready, unfinished = [], b""
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(request_parts(connect(setting), setting.prefix, slots, requests))
        while request := await requests.get():
            part = memoryview(await request)
            slots.release()
            await asyncio.sleep(0)  # Refill the window before the cutting holds up the loop.
            for start in range(0, len(part), PIECE):
                cut = BytesIO(part[start : start + PIECE]).readlines()
                cut[0] = unfinished + cut[0]
                unfinished = b"" if cut[-1].endswith(b"\n") else cut.pop()
                ready += cut
                while len(ready) >= BATCH:
                    tally.add(ready[:BATCH])
                    del ready[:BATCH]
    if ready:
        tally.add(ready)
