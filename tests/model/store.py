"""The source that the readers under test read from."""

import asyncio
import random

import aioshard
from tests.support import Memory


def calm_store(files):
    return Memory({url.removeprefix("mem://"): data for url, data in files.items()}, 1 << 20)


class FaultyStore(Memory):
    """Sends each file in a few chunks, with delays. A passing failure strikes a place only once."""

    def __init__(self, files, rng):
        largest = max(map(len, files.values()))
        super().__init__({}, chunk=16 + largest // rng.choice([1, 3, 10]))
        self.files = files
        self.delay = rng.choice([0, 0, 0.001, 0.005])
        self.failure_rate = rng.choice([0, 0, 0.1])
        self._failures_left = 3  # Each costs a pause of up to 0.1 s.
        self._failed = set()
        self._is_down = False
        self._rng = random.Random(rng.random())

    def __repr__(self):
        return f"FaultyStore(delay={self.delay}, failure_rate={self.failure_rate})"

    async def outage(self):
        """Refuse reads for longer than the retries last. No caller may be waiting meanwhile."""
        self._failures_left = 0  # One more would fairly end a request that the outage had hit.
        self._is_down = True
        await asyncio.sleep(0.15)
        self._is_down = False
        await asyncio.sleep(0.05)

    async def scan(self, directory, /, *, prefix, recursive):
        await self._disturb(directory, "listing")
        async for page in super().scan(directory, prefix=prefix, recursive=recursive):
            yield page

    async def before_chunk(self, shard, offset):
        await self._disturb(shard.url, offset)
        if self._is_down:
            raise aioshard.UnavailableError("an outage", url=shard.url)

    async def _disturb(self, url, place):
        await asyncio.sleep(self._rng.uniform(0, self.delay))
        may_fail = self._failures_left and (url, place) not in self._failed
        if may_fail and self._rng.random() < self.failure_rate:
            self._failures_left -= 1
            self._failed.add((url, place))
            raise aioshard.UnavailableError("a passing failure", url=url)
