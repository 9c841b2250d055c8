"""Calls that are cancelled or left half-way must end, and leave nothing behind."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from pathlib import Path

from aioshard.shard import Shard
from aioshard.testing.conformance.checks import LARGE, content
from aioshard.testing.conformance.trial import Breach, Trial, require

# A pool fills up and then stays level; only what grows in each of these rounds is a leak.
_ROUNDS = 6
# Seconds that clean-up in the background gets after each round, in steps.
_SETTLING = (0.001, 0.01, 0.04, 0.15)
# Seconds into a call at which it is cancelled: before, while and after it reaches the store.
_MOMENTS = (0, 0.001, 0.005, 0.02)


async def cancellation(trial: Trial) -> None:
    shard = await trial.shard(await trial.put("a", data := content(LARGE)), LARGE)
    await _interrupt(trial, shard)
    before = _resources()
    growing = set(before)
    for _ in range(_ROUNDS):
        await _interrupt(trial, shard)
        for pause in _SETTLING:
            await asyncio.sleep(pause)
            now = _resources()
            if not (growing := {kind for kind in growing if now[kind] > before[kind]}):
                return await trial.reads(shard, data)
        before = now
    trial.call = "each round of cancelled calls"
    raise Breach(f"left more {' and '.join(sorted(growing))} behind")


async def _interrupt(trial: Trial, shard: Shard) -> None:
    source = trial.source_for(shard.url)
    calls: dict[str, Callable[[], Awaitable[object]]] = {
        "read": lambda: trial.read(shard),
        "stat": lambda: trial.stat(shard.url),
    }
    if "list" not in trial.cannot:
        calls["scan"] = lambda: trial.pages("", "", True)
    for name, call in calls.items():
        for moment in _MOMENTS[-1:] if trial.light else _MOMENTS:
            task = asyncio.ensure_future(call())
            try:
                await asyncio.wait([task], timeout=moment)
            finally:
                cancelled = task.cancel()
            await asyncio.wait([task])
            if not task.cancelled():
                task.result()
                trial.call = name
                require(not cancelled, "swallowed its cancellation")
    trial.call = "a read that is closed after its first chunk"
    await _leave(source.read(shard, 0, None))
    if "list" not in trial.cannot and not trial.light:
        trial.call = "a scan that is closed after its first page"
        await _leave(source.scan(trial.url(), prefix="", recursive=True))


async def _leave(generator: AsyncGenerator[object, None]) -> None:
    async with aclosing(generator):
        await anext(generator, None)


def _resources() -> dict[str, int]:
    """What a system does not show counts as none."""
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
