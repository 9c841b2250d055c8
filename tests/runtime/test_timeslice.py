"""Busy tasks share one turn in each pass of the event loop. None may starve or hang."""

import asyncio
import random
import time
from collections import Counter

import pytest

import aioshard
from aioshard.runtime.timeslice import Timeslice
from tests.faults import thorough
from tests.servers import need_package
from tests.support import Memory, lines, numbered


@pytest.fixture(params=["asyncio", "uvloop"])
def run(request):
    return need_package(request.param).run


def use_up_a_turn():
    time.sleep(0.009)


@pytest.mark.parametrize("count", [4, 18])
def test_tasks_that_use_whole_turns_get_them_in_order(run, count):
    served = []

    async def work(number):
        timeslice = Timeslice()
        while len(served) <= 2 * count:
            await timeslice.yield_if_due()
            served.append(number)
            use_up_a_turn()

    async def main():
        await asyncio.gather(*map(work, range(count)))

    run(main())
    # The first need not wait, and may so have a second turn before the others have asked.
    assert served[1 : 2 * count + 1] == [*range(count)] * 2


def test_a_cancelled_task_takes_nobody_s_turn_with_it(run):
    draw, finished = random.Random(0), []

    async def work(number):
        for _ in range(3):
            await Timeslice().yield_if_due()
            if number % 20 == 0:
                use_up_a_turn()
        finished.append(number)

    async def main():
        tasks = [asyncio.create_task(work(number)) for number in range(200)]
        for task in draw.sample(tasks[1::2], 100):
            task.cancel()
            if draw.random() < 0.2:
                await asyncio.sleep(0)
        async with asyncio.timeout(30):
            await asyncio.wait(tasks)
            await Timeslice().yield_if_due()

    run(main())
    assert set(finished) >= set(range(0, 200, 2))


@thorough
def test_readers_with_slow_callers_all_advance(run):
    source, batches = Memory({"a.txt": lines(numbered(2000))}, chunk=500), Counter()

    async def consume(client, number):
        async with client.open("mem://a.txt", epochs=None) as reader:
            async for _ in reader.batches(2000):
                batches[number] += 1
                if batches.total() > 36:
                    return
                use_up_a_turn()

    async def main():
        async with aioshard.Client(memory="1MiB", **source.options) as client:
            await asyncio.gather(*(consume(client, number) for number in range(6)))

    run(main())
    assert min(batches[number] for number in range(6)) >= 2
