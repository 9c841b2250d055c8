"""An aiohttp service that serves a table's rows, as JSON, to any number of callers from one client.

Run it with: python examples/row_service.py SPEC

    GET /rows/7         one row
    GET /rows?i=7&i=3   several, in the order asked
"""

import sys
from collections.abc import AsyncIterator
from typing import Any

from aiohttp import web

import aioshard

TABLE = web.AppKey[aioshard.Table]("table")


def make_app(spec: str, **client_options: Any) -> web.Application:
    async def lifespan(app: web.Application) -> AsyncIterator[None]:
        async with aioshard.Client(**client_options) as client, client.open_indexed(spec) as table:
            app[TABLE] = table
            yield

    app = web.Application()
    app.cleanup_ctx.append(lifespan)
    app.add_routes([web.get("/rows/{i}", one), web.get("/rows", several)])
    return app


async def one(request: web.Request) -> web.Response:
    [row] = await fetch(request, [request.match_info["i"]])
    return web.json_response(row)


async def several(request: web.Request) -> web.Response:
    return web.json_response(await fetch(request, request.query.getall("i", [])))


async def fetch(request: web.Request, words: list[str]) -> list[Any]:
    table = request.app[TABLE]
    try:
        numbers = [int(word) for word in words]
    except ValueError:
        raise web.HTTPBadRequest(text="a row's number must be a whole number") from None
    # The table itself would count a negative number from its end.
    if not all(0 <= number < len(table) for number in numbers):
        raise web.HTTPNotFound(text=f"the table has {len(table)} rows, numbered from 0")
    try:
        return await table.get_many(numbers)
    except aioshard.UnavailableError:
        raise web.HTTPServiceUnavailable(text="the store is unavailable; try again") from None


if __name__ == "__main__":
    web.run_app(make_app(sys.argv[1]), host="127.0.0.1")
