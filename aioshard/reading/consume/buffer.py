"""Records that are decoded and not yet delivered, and the state before each of them.

A record counts as delivered when it leaves `records`, and at no other time. Everything that can
wait, fail or be cancelled happens before that.

CPython raises `KeyboardInterrupt`, and switches threads, only on entering a function, at the end of
a loop's body, and after calling a function written in C. A run of statements with none of these
happens whole or not at all. Each change to a buffer is made in such a run, and records are removed
by iterating over `pops`, which is no call.
"""

import time
from collections import deque
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from itertools import islice, repeat, starmap
from typing import Any, cast

from aioshard.batching import View
from aioshard.plan.state import State
from aioshard.reading.consume.arrow_rows import ArrowQueue
from aioshard.reading.consume.provider import Supply, reader_closed
from aioshard.runtime.signals import Signal, Waiter

_Entry = tuple[int, int, Callable[[int], State], Callable[[int], Any] | None]
"""A portion: how many records came before it, its own count, `state_after` and `rewind`."""


class Buffer:
    def __init__(self, supply: Supply) -> None:
        self.supply = supply
        self.records: deque[Any] = deque()
        self.pops = _pops(self.records)
        """Removes and gives the first record at each step, or raises `IndexError`."""
        self.holds = 0
        """While this is zero, anyone may take the first record without a lock."""
        self.place: Any = None
        self.ended = False
        self.fault: BaseException | None = None
        self.refusal: Callable[[], BaseException] | None = None
        self.wait_seconds = 0.0
        self.one_shard = False
        self.view: View = "records"
        self.view_changes = 0
        self._admitted = 0
        self._earlier: Callable[[], State] = supply.first_state
        self._ledger: deque[_Entry] = deque()
        self._final_state: State | None = None

    @property
    def delivered(self) -> int:
        """How many records have left. Any thread may ask, even while another fills the buffer."""
        while True:
            admitted, records = self._admitted, self.records
            waiting = len(records)
            if admitted == self._admitted and records is self.records:
                return admitted - waiting

    def refuse(self, error: Callable[[], BaseException] = reader_closed) -> None:
        """Deliver nothing more. A buffer that has given all that it had just stays at its end."""
        if self.refusal is None and (self.records or not self.ended):
            self.refusal = error
            self.holds += 1

    def abandon(self, error: Callable[[], BaseException], state: State) -> None:
        """Deliver nothing more, and have this state from now on."""
        self.refuse(error)
        self._final_state = state

    def check(self) -> None:
        if self.refusal is not None:
            raise self.refusal()

    def successor(self, place: Any) -> "Buffer":
        """A buffer for one shard, from `place` on, whose counts and state go on from this one's."""
        following = Buffer(self.supply)
        following.place, following.one_shard = place, True
        following._admitted, following.wait_seconds = self.delivered, self.wait_seconds
        state = self.state()
        following._earlier = partial(deepcopy, state)
        return following

    def state(self) -> State:
        """Any thread may ask, even while another takes records."""
        if self._final_state is not None:
            return deepcopy(self._final_state)
        while True:
            delivered = self.delivered
            ledger, earlier = [*self._ledger], self._earlier
            if delivered == self.delivered:
                break
        for first, count, state_after, _ in reversed(ledger):
            if delivered > first or (delivered == first and not count):
                return state_after(min(delivered - first, count))
        return earlier()

    def has(self, until: int, view: View) -> bool:
        """Whether it holds the records before number `until`, in this view."""
        return view == self.view and self._admitted >= until

    def look_as(self, view: View) -> None:
        """Hold records, their bytes or Arrow from now on. Those at hand are made again."""
        if view == self.view:
            return
        self.holds += 1  # So that no other thread takes a record meanwhile.
        try:
            self._change_view(view)
        finally:
            self.holds -= 1

    def _change_view(self, view: View) -> None:
        delivered, place, ledger = self.delivered, self.place, deque[_Entry]()
        earlier = partial(deepcopy, self.state()) if self._ledger else self._earlier
        undelivered = bool(self.records)
        for first, count, _, rewind in reversed(self._ledger):
            if count and first + count > delivered:
                if rewind is None:
                    raise RuntimeError("with where, read either records or Arrow batches, not both")
                place = rewind(max(0, delivered - first))
        records: deque[Any] = deque()
        pops = _pops(records)
        if view == "arrow":
            records = cast("deque[Any]", ArrowQueue())
        # The old records and ledger are freed on returning, since freeing may run users' code.
        _old = self.records, self.pops, self._ledger
        self._earlier, self._admitted, self._ledger, self.place = earlier, delivered, ledger, place
        self.records, self.pops = records, pops
        if undelivered:
            self.ended, self.fault = False, None
        self.holds += (view != "records") - (self.view != "records")
        self.view, self.view_changes = view, self.view_changes + 1

    async def fill(
        self, until: int, waiter: Waiter, view: View = "records", max_wait: float | None = None
    ) -> None:
        """Go on until `until` records have come in all, or the end, or `max_wait` has passed."""
        deadline = None if max_wait is None else time.monotonic() + max_wait
        is_contested = False
        self.check()
        self.look_as(view)
        while self._admitted < until and not self.ended:
            if not is_contested:  # Or two consumers could undo each other's work for ever.
                await waiter.yield_if_due()
            self.check()
            is_contested |= self.view != view
            self.look_as(view)
            if self._admitted >= until or self.ended:
                break
            signal = self._advance(waiter.on_loop)
            now = time.monotonic()
            if deadline is not None and now >= deadline and (signal or max_wait):
                break
            if signal is not None:
                try:
                    await waiter.wait(signal, deadline and deadline - now)
                finally:
                    self.wait_seconds += time.monotonic() - now
                self.check()
                self.look_as(view)
        self.check()

    def pop(self, count: int) -> list[Any]:
        return [*islice(self.pops, count)]

    def drop(self, count: int) -> None:
        records: object = self.records
        if isinstance(records, ArrowQueue):
            records.drop(count)
        else:
            self.pop(count)

    def _advance(self, on_loop: bool) -> Signal | None:
        try:
            portion = self.supply.opening() or self.supply.poll(self.place, on_loop, self.view)
        except Exception as error:
            self.fault, self.ended = error, True
            return None
        if isinstance(portion, Signal):
            return portion
        self._forget_delivered()
        count = len(portion.records)
        ended = portion.ends_all or (portion.ends_shard and self.one_shard)
        # With no call or loop below, all of this happens or none of it.
        if portion.state_after is not None:
            self._ledger += ((self._admitted, count, portion.state_after, portion.rewind),)
        self.records += portion.records
        self._admitted += count
        self.place, self.fault = portion.after, portion.fault
        self.ended = ended or portion.fault is not None
        return None

    def _forget_delivered(self) -> None:
        ledger, delivered = self._ledger, self.delivered
        while len(ledger) > 1 and ledger[1][0] + bool(ledger[1][1]) <= delivered:
            ledger.popleft()
        # While a batch waits for a rare record, only the latest empty portion matters.
        if len(ledger) > 1 and not ledger[-2][1] and not ledger[-1][1]:
            del ledger[-2]


def _pops(records: deque[Any]) -> Iterator[Any]:
    return starmap(records.popleft, repeat(()))
