"""The async and the sync API behind one interface, so that each call is written once.

Code that uses a reader is a coroutine function, and is started by `call`. For the sync API it gets
a thread of its own and never suspends.
"""

import asyncio
import threading
import time
from concurrent.futures import Future

import aioshard
import aioshard.sync

END = object()
CANCELLED = object()


class Async:
    module = aioshard
    sleep = staticmethod(asyncio.sleep)

    @staticmethod
    async def call(function, *arguments):
        return await function(*arguments)

    @staticmethod
    async def enter(resource):
        await resource.__aenter__()

    @staticmethod
    async def close(resource):
        await resource.aclose()

    @staticmethod
    async def next(iterator, patience=None):
        """The next item or END, or CANCELLED after `patience`: an int counts turns of the loop."""
        if patience is None:
            return await anext(iterator, END)
        task = asyncio.create_task(Async.next(iterator))
        if isinstance(patience, int):
            for _ in range(patience):
                await asyncio.sleep(0)
        else:
            await asyncio.wait([task], timeout=patience)
        is_cancelled = task.cancel()
        await asyncio.wait([task])
        return CANCELLED if is_cancelled and task.cancelled() else task.result()

    @staticmethod
    def function(coroutine_function):
        """What `map` takes."""
        return coroutine_function


class Sync:
    module = aioshard.sync

    @staticmethod
    async def call(function, *arguments):
        future = Future()
        future.set_running_or_notify_cancel()

        def run():
            try:
                future.set_result(Sync.function(function)(*arguments))
            except BaseException as error:
                future.set_exception(error)

        # A daemon, so that a call that hangs does not keep the process from reporting it.
        threading.Thread(target=run, name=function.__name__, daemon=True).start()
        return await asyncio.wrap_future(future)

    @staticmethod
    async def sleep(seconds):
        time.sleep(seconds)

    @staticmethod
    async def enter(resource):
        resource.__enter__()

    @staticmethod
    async def close(resource):
        resource.close()

    @staticmethod
    async def next(iterator, patience=None):
        return next(iterator, END)

    @staticmethod
    def function(coroutine_function):
        def plain(*arguments):
            try:
                coroutine_function(*arguments).send(None)
            except StopIteration as stop:
                return stop.value
            raise AssertionError("code for the sync API must not suspend")

        return plain
