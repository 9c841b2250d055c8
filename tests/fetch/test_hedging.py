import asyncio

import pytest

import aioshard
from tests.support import Memory, lines, numbered

pytestmark = pytest.mark.anyio

FILES = {f"d/{number:03}.txt": lines(numbered(9, f"{number}-")) for number in range(200)}
RECORDS = b"".join(FILES.values()).decode().split()


class Straggling(Memory):
    """`delay(number, offset, first)` gives a chunk's seconds; `first` marks a first request."""

    def __init__(self, delay):
        super().__init__(FILES, chunk=30)
        self.delay = delay

    async def before_chunk(self, shard, offset):
        first = sum(url == shard.url for url, _, _ in self.reads) == 1
        await asyncio.sleep(self.delay(int(shard.name[:3]), offset, first))


async def stats_of(source, **options):
    retry = aioshard.Retry(stall=60)
    async with aioshard.open("mem://d/", retry=retry, **source.options, **options) as reader:
        assert [record async for record in reader] == RECORDS
    assert source.running == 0
    return reader.stats


@pytest.mark.parametrize("silent_at", [0, 30])
async def test_a_straggler_is_overtaken(silent_at):
    def delay(number, offset, first):
        return 3600 if first and number % 50 == 49 and offset == silent_at else 0.005

    stats = await stats_of(source := Straggling(delay), concurrency=20)
    assert (4 <= stats.hedges <= 10, stats.retries, source.peak) == (True, 0, 20)


async def test_a_hedge_that_straggles_is_hedged_in_turn():
    def delay(number, offset, first):
        asked = sum(url.endswith("150.txt") for url, _, _ in source.reads)
        return 3600 if number == 150 and asked < 3 else 0

    source = Straggling(delay)
    assert (await stats_of(source)).retries == 0


async def test_the_first_request_may_still_win():
    def delay(number, offset, first):
        return (0.3 if first else 3600) if (number, offset) == (150, 0) else 0

    source = Straggling(delay)
    assert (await stats_of(source)).hedges >= 1


async def test_hedges_stay_within_their_share_and_can_be_turned_off():
    def delay(number, offset, first):
        return 0.15 if first and number % 9 == 8 and not offset else 0

    assert 0 < (await stats_of(Straggling(delay))).hedges <= 10
    assert (await stats_of(Straggling(delay), hedge=False)).hedges == 0


async def test_none_when_all_slow_together():
    source = Straggling(lambda number, offset, first: 0.25 if number >= 100 and not offset else 0)
    assert (await stats_of(source, concurrency=20)).hedges == 0


async def test_a_hedge_that_is_slow_too_is_the_last():
    source = Straggling(lambda number, offset, first: 0.2 if number > 192 and not offset else 0)
    async with aioshard.Client(**source.options) as client:
        readers = [client.open(f"mem://{name}") for name in FILES]
        assert [record for reader in readers async for record in reader] == RECORDS
    assert sum(reader.stats.hedges for reader in readers) in (1, 2)


async def test_none_while_the_store_throttles():
    def delay(number, offset, first):
        if first and number == 100:
            raise aioshard.UnavailableError("slow down", throttled=True)
        return 0.3 if number == 150 and not offset else 0

    stats = await stats_of(Straggling(delay))
    assert (stats.hedges, stats.retries) == (0, 1)
