"""The checks for a source that declares `writes` or `uploads`."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress

from aioshard.arguments import MIB
from aioshard.errors import AioshardError, ExistsError, NotFoundError
from aioshard.protocols import Upload
from aioshard.shard import Shard
from aioshard.testing.conformance.checks import LARGE, content
from aioshard.testing.conformance.context import CheckContext, must_raise, require

_PART = 8 * MIB


async def writes(context: CheckContext) -> None:
    source, url, data = context.source, context.url("a"), content(LARGE)
    context.call = "put of a new file"
    await _appears_whole(context, source.put(url, data, overwrite=False), data)
    context.call = "put to a taken name"
    await must_raise(ExistsError, source.put(url, b"other", overwrite=False))
    await _holds(context, data, "a refused put")
    context.call = "put with overwrite"
    await source.put(url, b"", overwrite=True)
    await _holds(context, b"", context.call)
    for _ in range(2):
        context.call = "delete"
        await source.delete(url)
        await _holds(context, None, "delete")


async def uploads(context: CheckContext) -> None:
    upload = await _send_parts(context, data := content(LARGE))
    await _holds(context, None, "put_part")
    await _appears_whole(context, upload.publish(overwrite=False), data)
    context.call = "publish, repeated"
    await upload.publish(overwrite=False)
    upload = await _send_parts(context, b"other")
    context.call = "publish to a taken name"
    await must_raise(ExistsError, upload.publish(overwrite=False))
    for _ in range(2):
        context.call = "abort"
        await upload.abort()
    await _holds(context, data, "abort")
    await (await _send_parts(context, b"new")).publish(overwrite=True)
    await _holds(context, b"new", "publish with overwrite")


async def _send_parts(context: CheckContext, data: bytes) -> Upload:
    """Send each part twice, and the last part first if the upload allows that."""
    context.call = "begin_upload or put_part"
    upload, starts = await context.source.begin_upload(context.url("a")), range(0, len(data), _PART)
    for at in starts if upload.in_order else reversed(starts):
        for _ in range(2):
            await upload.put_part(at // _PART, at, data[at : at + _PART], last=at == starts[-1])
    return upload


async def _appears_whole(context: CheckContext, write: Awaitable[None], data: bytes) -> None:
    """Watch the file while it is written, and then check its content."""
    task = asyncio.ensure_future(write)
    try:
        while not task.done():
            with suppress(AioshardError):
                entry = await context.source.stat(context.url("a"))
                is_whole = isinstance(entry, Shard) and entry.size in (None, len(data))
                require(is_whole, "showed the file before it was whole")
            await asyncio.wait([task], timeout=0.001)
        await task
    finally:
        task.cancel()
    await _holds(context, data, context.call)


async def _holds(context: CheckContext, data: bytes | None, after: str) -> None:
    """Require this content, or no file for `None`. A finished write leaves no other file."""
    try:
        if data is None:
            await must_raise(NotFoundError, context.stat(context.url("a")))
        else:
            await context.reads(await context.shard(context.url("a"), len(data)), data)
        if "list" not in context.cannot and after != "put_part":
            context.listed(await context.pages("", "", True), [] if data is None else ["a"])
    finally:
        context.call = f"after {after}, {context.call}"
