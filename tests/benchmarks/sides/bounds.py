"""One measurement for `tests.benchmarks.bounds`, in a process of its own."""

import asyncio
import json
import sys
import time

import aioshard
from tests.benchmarks.job import Setting
from tests.benchmarks.run import load, peak_memory
from tests.benchmarks.sides.aioshard import lines

BEAT = 0.001


class Counter:
    """A caller that does no work, so that whatever holds the loop is the library."""

    records = 0

    def opened(self):
        pass

    def add(self, records):
        if not self.records:
            self.first = time.perf_counter()
        self.records += len(records)
        self.kept = records  # Freeing the last batch is the caller's own business.


class Heartbeat:
    """How late a timer comes at worst, and how much of that the loop's thread was working."""

    def __init__(self):
        self.longest = self.working = 0
        self._wait()

    def _wait(self):
        self._since, self._cpu_since = time.perf_counter(), time.thread_time()
        asyncio.get_running_loop().call_later(BEAT, self._beat)

    def _beat(self):
        if (late := time.perf_counter() - self._since - BEAT) > self.longest:
            self.longest, self.working = late, min(late, time.thread_time() - self._cpu_since)
        self._wait()


async def shuffled(setting, tally):
    await lines(setting, tally, shuffle=True)


async def first_record(setting, tally):
    url, options = f"s3://data/{setting.prefix}", setting.storage_options
    async with aioshard.open(url, storage_options=options) as reader:
        tally.add([await anext(reader)])
        tally.ended = time.perf_counter()


async def measure(side, setting, watch):
    counter, heartbeat = Counter(), watch and Heartbeat()
    began = time.perf_counter()
    await side(setting, counter)
    seconds = getattr(counter, "ended", time.perf_counter()) - began
    figures = {"seconds": seconds, "records": counter.records, "bytes": peak_memory()}
    figures["first"] = counter.first - began
    if heartbeat:
        await asyncio.sleep(2 * BEAT)
        figures |= {"longest": heartbeat.longest, "working": heartbeat.working}
    return figures


if __name__ == "__main__":
    order = json.load(sys.stdin)
    side, setting = load(order["side"]), Setting(**order["setting"])
    print(json.dumps(asyncio.run(measure(side, setting, order["watch"]))))
