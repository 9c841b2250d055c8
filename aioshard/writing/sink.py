"""The side of a writer that the client owns: it takes chunks, and publishes or discards shards."""

import asyncio
from array import array
from collections import deque
from collections.abc import Awaitable
from functools import partial

from aioshard.errors import SpecError
from aioshard.formats.compressors import STATE_SIZES
from aioshard.formats.tar import Tar
from aioshard.index.loading import pooled
from aioshard.index.sidecars import Finder
from aioshard.protocols import UploadingSource
from aioshard.resources import Resources
from aioshard.runtime.signals import call_from_anywhere
from aioshard.runtime.tasks import Tasks
from aioshard.shard import Shard
from aioshard.urls import base_name
from aioshard.writing.dealing import Chunk, Ending, Ready
from aioshard.writing.output import Means, Output
from aioshard.writing.room import Room
from aioshard.writing.site import survey
from aioshard.writing.spool import Spool, SpoolFolder
from aioshard.writing.target import Target

_PUBLISHED_AT_ONCE = 32
_MOST_UNFINISHED = 64  # Numbered shards that are complete and not yet published.
_PUBLISHING_SECONDS = 10.0  # That closing waits for a shard which is being published.
_INTERRUPTED = "the writer was interrupted while it handed records on, and cannot publish them"


class _Lane:
    """One shard's chunks, which are handled in order."""

    def __init__(self, output: Output) -> None:
        self.output = output
        self.chunks: deque[Chunk] = deque()
        self.task: asyncio.Task[None] | None = None
        self.ending: Ending | None = None
        self.starts = array("Q")
        self.size = 0


class Sink:
    def __init__(self, resources: Resources, target: Target) -> None:
        self.published: dict[int, Shard] = {}
        self.scope = resources.new_scope()
        self._resources = resources
        self._target = target
        self._careful = Tasks()
        self._publishing: set[asyncio.Task[None]] = set()
        self._lanes: dict[int, _Lane] = {}
        self._queued = 0
        self._failure: BaseException | None = None
        self._changed = asyncio.Event()
        self.scope.stopping.subscribe(self._wake)

    def check(self) -> None:
        if self._failure is not None:
            raise self._failure
        self.scope.check_open("writer")

    async def start(self) -> None:
        resources = self._resources
        self.check()
        self.scope.start()
        self._finder = resources.fetcher(Finder)
        self._room = Room.enter(resources.budget)
        self._folder = SpoolFolder(self._room)
        self.scope.exits.push_async_callback(self._end)
        await self._until(self._spawn(self._prepare()))

    def offer(self, ready: Ready) -> None:
        """Take as many chunks as there is room for."""
        while ready and self._has_room():
            try:
                _, chunk = ready.popitem(last=False)
                self._count(len(chunk.data))
                lane = self._lanes.get(chunk.shard) or self._new_lane(chunk.shard)
                lane.chunks.append(chunk)
                if lane.task is None or lane.task.done():
                    lane.task = self._spawn(self._drain(chunk.shard, lane))
            except BaseException:
                self._failure = self._failure or RuntimeError(_INTERRUPTED)
                self.scope.close()
                raise

    async def accept(self, ready: Ready) -> None:
        """Take them all. It lets the loop run, since the caller may never wait otherwise."""
        self.scope.check_loop()
        await asyncio.sleep(0)
        while True:
            self.check()
            self.offer(ready)
            if not ready:
                return
            self._changed.clear()
            await self._changed.wait()

    async def complete(self, ready: Ready) -> None:
        """Publish every shard whose last chunk is among those given so far."""
        await self.accept(ready)
        await self._until(self._spawn(self._complete()))

    def _has_room(self) -> bool:
        crowded = not self._target.names.fixed and len(self._lanes) > _MOST_UNFINISHED
        # A writer with nothing queued never waits, since only its own progress would wake it.
        fits = not self._queued or self._room.queued <= self._room.size // 8
        return fits and not crowded and not self.scope.stopping.is_set

    def _count(self, size: int) -> None:
        self._queued += size
        self._room.queued += size

    def _spawn(self, work: Awaitable[None]) -> asyncio.Task[None]:
        task: asyncio.Task[None] = self.scope.tasks.spawn(work)  # type: ignore[arg-type]
        task.add_done_callback(self._note)
        return task

    def _note(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()) is not None:
            self._failure = self._failure or error
            self.scope.close()
        self._changed.set()

    async def _until(self, task: asyncio.Task[None]) -> None:
        await asyncio.wait([task])
        self._note(task)
        self.check()

    async def _prepare(self) -> None:
        names, finder = self._target.names, self._finder
        source = finder.check_writable(names.url(0))
        if not isinstance(source, UploadingSource):
            raise SpecError("shards cannot be written to this store", url=names.url(0))
        threads, slots = self._resources.threads.io, self._room.slots
        self._means = Means(finder, source, threads, slots, self._spawn, self._careful)
        self._site = await survey(finder, self._target)

    def _new_lane(self, number: int) -> _Lane:
        target, threads = self._target, self._resources.threads.io
        spool, raw = (Spool(self._folder, f"{number}{part}", threads) for part in ("", ".raw"))
        # Each open shard's compressor takes memory. Streaming tar readers need a single member.
        crowded = (
            len(target.names.fixed) * STATE_SIZES.get(target.codec or "", 0) > self._room.size // 4
        )
        in_members = crowded and len(target.names.fixed) > 1 and not isinstance(target.format, Tar)
        url = target.names.url(number)
        output = Output(url, target.codec, spool, raw if in_members else None, self._means)
        self._lanes[number] = lane = _Lane(output)
        return lane

    async def _drain(self, number: int, lane: _Lane) -> None:
        while lane.chunks:
            _, data, starts, ending = lane.chunks.popleft()
            await lane.output.add(data, last=ending is not None)
            lane.starts += starts
            lane.size += len(data)
            if ending is not None and ending.size != lane.size:
                raise RuntimeError(_INTERRUPTED)
            self._count(-len(data))
            lane.ending = ending
            self._changed.set()
        if lane.ending is not None and not self._target.names.fixed:
            await self._publish_carefully(number)

    async def _complete(self) -> None:
        for lane in list(self._lanes.values()):
            if lane.task is not None:
                await lane.task
        ended = [number for number, lane in self._lanes.items() if lane.ending is not None]
        await pooled(self._publish_carefully, ended, _PUBLISHED_AT_ONCE)

    async def _publish_carefully(self, number: int) -> None:
        """Once begun it goes on, so that `published` is the truth and no shard lacks its index."""
        task = self._careful.spawn(self._publish(number))
        self._publishing.add(task)
        task.add_done_callback(self._publishing.discard)
        await asyncio.shield(task)

    async def _publish(self, number: int) -> None:
        target, finder, lane = self._target, self._finder, self._lanes[number]
        output, ending, source = lane.output, lane.ending, self._means.source
        assert ending is not None
        for url in self._site.stale_indexes(output.url):
            await finder.send(url, partial(source.delete, url))
        await output.publish(overwrite=target.overwrite)
        name = base_name(output.url)
        self.published[number] = Shard(
            output.url, size=output.size, name=name, records=ending.records
        )
        if target.index is not None:
            data = await self._resources.threads.io.run(target.index.dump, lane.starts, output.size)
            await finder.put(self._site.index_of(output.url, target.index), data, overwrite=True)
        del self._lanes[number]
        self._changed.set()

    def _wake(self) -> None:
        if self.scope.loop is not None:
            call_from_anywhere(self.scope.loop, self._changed.set)

    async def _end(self) -> None:
        try:
            if self._publishing:
                await asyncio.wait(self._publishing, timeout=_PUBLISHING_SECONDS)
            outputs = [lane.output for lane in self._lanes.values()]
            await pooled(Output.abort, outputs, _PUBLISHED_AT_ONCE)
        finally:
            await self._careful.aclose()
            self._lanes.clear()
            self._room.queued -= self._queued
            self._room.leave(self._resources.budget)
            await self._resources.threads.io.run(self._folder.remove)
