"""Calls that are cancelled or left half-way must end, and leave nothing behind."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from pathlib import Path

from aioshard.shard import Shard
from aioshard.testing.conformance.checks import LARGE, content
from aioshard.testing.conformance.context import CheckContext, CheckFailed, require

# A pool fills up and then stays level; only what grows in each of these rounds is a leak.
_ROUNDS = 6
# Seconds that clean-up in the background gets after each round, in steps.
_SETTLING = (0.001, 0.01, 0.04, 0.15)
# Seconds into a call at which it is cancelled: before, while and after it reaches the store.
_DELAYS = (0, 0.001, 0.005, 0.02)


async def cancellation(context: CheckContext) -> None:
    shard = await context.shard(await context.put("a", data := content(LARGE)), LARGE)
    await _interrupt(context, shard)
    before = _resources()
    growing = set(before)
    for _ in range(_ROUNDS):
        await _interrupt(context, shard)
        for pause in _SETTLING:
            await asyncio.sleep(pause)
            now = _resources()
            if not (growing := {kind for kind in growing if now[kind] > before[kind]}):
                return await context.reads(shard, data)
        before = now
    context.call = "each round of cancelled calls"
    raise CheckFailed(f"left more {' and '.join(sorted(growing))} behind")


async def _interrupt(context: CheckContext, shard: Shard) -> None:
    source = context.source_for(shard.url)
    calls: dict[str, Callable[[], Awaitable[object]]] = {
        "read": lambda: context.read(shard),
        "stat": lambda: context.stat(shard.url),
    }
    if "list" not in context.cannot:
        calls["scan"] = lambda: context.pages("", "", True)
    for name, call in calls.items():
        for delay in _DELAYS[-1:] if context.light else _DELAYS:
            task = asyncio.ensure_future(call())
            try:
                await asyncio.wait([task], timeout=delay)
            finally:
                cancelled = task.cancel()
            await asyncio.wait([task])
            if not task.cancelled():
                task.result()
                context.call = name
                require(not cancelled, "swallowed its cancellation")
    context.call = "a read that is closed after its first chunk"
    await _close_early(source.read(shard, 0, None))
    if "list" not in context.cannot and not context.light:
        context.call = "a scan that is closed after its first page"
        await _close_early(source.scan(context.url(), prefix="", recursive=True))


async def _close_early(generator: AsyncGenerator[object, None]) -> None:
    async with aclosing(generator):
        await anext(generator, None)


def _resources() -> dict[str, int]:
    """Count the resources in use. A kind that the system does not report counts as 0."""
    children = 0
    for path in Path("/proc/self/task").glob("*/children"):
        try:
            children += len(path.read_bytes().split())
        except OSError:
            continue  # Its thread has just ended.
    return {
        "tasks": len(asyncio.all_tasks()),
        "threads": threading.active_count(),
        "open files": len(list(Path("/dev/fd").glob("*"))),
        "child processes": children,
    }
