"""The checks for a source that declares `writes` or `uploads`."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress

from aioshard.arguments import MIB
from aioshard.errors import AioshardError, ExistsError, NotFoundError
from aioshard.protocols import Upload
from aioshard.shard import Shard
from aioshard.testing.conformance.checks import LARGE, content
from aioshard.testing.conformance.trial import Trial, must_raise, require

_PART = 8 * MIB


async def writes(trial: Trial) -> None:
    source, url, data = trial.source, trial.url("a"), content(LARGE)
    trial.call = "put of a new file"
    await _appears_whole(trial, source.put(url, data, overwrite=False), data)
    trial.call = "put to a taken name"
    await must_raise(ExistsError, source.put(url, b"other", overwrite=False))
    await _holds(trial, data, "a refused put")
    trial.call = "put with overwrite"
    await source.put(url, b"", overwrite=True)
    await _holds(trial, b"", trial.call)
    for _ in range(2):
        trial.call = "delete"
        await source.delete(url)
        await _holds(trial, None, "delete")


async def uploads(trial: Trial) -> None:
    upload = await _send_parts(trial, data := content(LARGE))
    await _holds(trial, None, "put_part")
    await _appears_whole(trial, upload.publish(overwrite=False), data)
    trial.call = "publish, repeated"
    await upload.publish(overwrite=False)
    upload = await _send_parts(trial, b"other")
    trial.call = "publish to a taken name"
    await must_raise(ExistsError, upload.publish(overwrite=False))
    for _ in range(2):
        trial.call = "abort"
        await upload.abort()
    await _holds(trial, data, "abort")
    await (await _send_parts(trial, b"new")).publish(overwrite=True)
    await _holds(trial, b"new", "publish with overwrite")


async def _send_parts(trial: Trial, data: bytes) -> Upload:
    """Send each part twice, and the last part first if the upload allows that."""
    trial.call = "begin_upload or put_part"
    upload, starts = await trial.source.begin_upload(trial.url("a")), range(0, len(data), _PART)
    for at in starts if upload.in_order else reversed(starts):
        for _ in range(2):
            await upload.put_part(at // _PART, at, data[at : at + _PART], last=at == starts[-1])
    return upload


async def _appears_whole(trial: Trial, write: Awaitable[None], data: bytes) -> None:
    """Watch the file while it is written, and then check its content."""
    task = asyncio.ensure_future(write)
    try:
        while not task.done():
            with suppress(AioshardError):
                entry = await trial.source.stat(trial.url("a"))
                is_whole = isinstance(entry, Shard) and entry.size in (None, len(data))
                require(is_whole, "showed the file before it was whole")
            await asyncio.wait([task], timeout=0.001)
        await task
    finally:
        task.cancel()
    await _holds(trial, data, trial.call)


async def _holds(trial: Trial, data: bytes | None, after: str) -> None:
    """Require this content, or no file for `None`. A finished write leaves no other file."""
    try:
        if data is None:
            await must_raise(NotFoundError, trial.stat(trial.url("a")))
        else:
            await trial.reads(await trial.shard(trial.url("a"), len(data)), data)
        if "list" not in trial.cannot and after != "put_part":
            trial.listed(await trial.pages("", "", True), [] if data is None else ["a"])
    finally:
        trial.call = f"after {after}, {trial.call}"
