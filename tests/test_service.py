import asyncio
import gc
import socket

import aiohttp
import pytest
import uvicorn

from examples.stream_service import make_app
from tests.support import lines, numbered, settle, write

pytestmark = pytest.mark.anyio


async def test_a_caller_that_disconnects_frees_its_reader(far, caplog):
    data = lines(numbered(40_000, width=999))
    write(far.folder, {"a.txt": data})
    app = make_app(far.url, storage_options=far.storage_options)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, ws="none"))
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
    serving = asyncio.create_task(server.serve([listener]))
    try:
        async with aiohttp.ClientSession() as session:
            async with session.get(url) as response:
                assert await response.read() == data
            idle = await settle(lambda: len(asyncio.all_tasks()))
            for _ in range(5):
                async with session.get(url) as response:
                    assert await response.content.readline() == data[:1000]
                    assert len(asyncio.all_tasks()) > idle
                    response.close()
            await asyncio.sleep(0.2)
            gc.collect()  # Starlette drops a body that it stops reading, and does not close it.
            assert await settle(lambda: len(asyncio.all_tasks())) == idle
    finally:
        server.should_exit = True
        await serving
    assert [record for record in caplog.records if record.levelname != "INFO"] == []
