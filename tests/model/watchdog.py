"""Runs a scenario, and fails it if it hangs, leaks, or has an error that nobody received."""

import asyncio
import gc
import logging
import sys
import threading
import time
import traceback
from concurrent.futures import Future, wait
from logging.handlers import BufferingHandler
from unittest.mock import patch

HANG_SECONDS = 60  # A scenario takes under a second on an idle machine.
LEAK_SECONDS = 10


def watch(scenario):
    """After a failure, threads may still be running, so the process should end."""
    threads_before = set(threading.enumerate())
    logged, unraisable = BufferingHandler(capacity=1000), []
    with (
        patch.object(logging.getLogger("asyncio"), "handlers", [logged]),
        patch.object(sys, "unraisablehook", lambda it: unraisable.append(repr(it))),
        patch.object(threading, "excepthook", lambda it: unraisable.append(repr(it))),
    ):
        _run(scenario)
        gc.collect()
        deadline = time.monotonic() + LEAK_SECONDS
        for thread in set(threading.enumerate()) - threads_before:
            thread.join(max(0, deadline - time.monotonic()))
            assert not thread.is_alive(), f"the thread {thread.name} was left\n{_thread_stacks()}"
    lost = unraisable + [logged.format(record) for record in logged.buffer]
    assert not lost, "errors that nobody received:\n" + "\n".join(lost)


def _run(scenario):
    loop, outcome = asyncio.new_event_loop(), Future()

    async def run_and_check_tasks():
        await scenario.run()
        if left := asyncio.all_tasks() - {asyncio.current_task()}:
            _, left = await asyncio.wait(left, timeout=LEAK_SECONDS)
        assert not left, f"tasks were left\n{_task_stacks(left)}"

    def run():
        try:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(run_and_check_tasks())
        except BaseException as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)

    threading.Thread(target=run, name="scenario", daemon=True).start()
    is_done = wait([outcome], HANG_SECONDS).done
    assert is_done, f"it hangs\n{_thread_stacks()}\n{_task_stacks(asyncio.all_tasks(loop))}"
    outcome.result()


def _thread_stacks():
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    return "\n".join(
        f"Thread {names.get(ident)}:\n{''.join(traceback.format_stack(frame, limit=8))}"
        for ident, frame in sys._current_frames().items()
    )


def _task_stacks(tasks):
    lines = []
    for task in tasks:
        lines.append(f"Task {task.get_name()}:")
        awaited = task.get_coro()
        while frame := getattr(awaited, "cr_frame", None):
            lines.append(f"  {frame.f_code.co_filename}:{frame.f_lineno} {frame.f_code.co_name}")
            awaited = awaited.cr_await
    return "\n".join(lines)
