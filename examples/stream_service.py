"""A Starlette service that streams a data set's lines to any number of callers from one client.

Run it with: python examples/stream_service.py SPEC
"""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import StreamingResponse
from starlette.routing import Route

import aioshard


def make_app(spec: str, **client_options: Any) -> Starlette:
    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[dict[str, Any]]:
        async with aioshard.Client(**client_options) as client:
            yield {"client": client, "shards": await client.ls(spec)}

    async def lines(request: Request) -> StreamingResponse:
        async def body() -> AsyncIterator[bytes]:
            state = request.state
            async with state.client.open(state.shards, format="byte_lines") as reader:
                async for batch in reader.batches(256):
                    yield b"".join(batch)

        return StreamingResponse(body(), media_type="text/plain")

    return Starlette(routes=[Route("/", lines)], lifespan=lifespan)


if __name__ == "__main__":
    uvicorn.run(make_app(sys.argv[1]))
