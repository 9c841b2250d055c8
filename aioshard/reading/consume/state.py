"""What the async and the sync reader share: the current buffer, state, stats and `by_shard`."""

from dataclasses import replace
from typing import Any

from aioshard.plan.schedule import Step
from aioshard.plan.state import State
from aioshard.reading.consume.batches import wait_until_closed, wait_until_open
from aioshard.reading.consume.buffer import Buffer
from aioshard.reading.consume.provider import Stats, Supply, reader_closed
from aioshard.reading.opening import Session
from aioshard.runtime.signals import Signal, Waiter
from aioshard.shard import Shard


class Outlet:
    def __init__(self, supply: Supply) -> None:
        self.supply = supply
        self.buffer = self.current = Buffer(supply)
        self._by_shard = self._all_shards_given = False
        self._step: Step | None = None
        supply.stopping.subscribe(lambda: self.current.refuse())

    def stats(self) -> Stats:
        buffer = self.current
        return replace(
            self.supply.stats(), records=buffer.delivered, wait_seconds=buffer.wait_seconds
        )

    def shards(self) -> list[Shard]:
        self._check_open("shards")
        return self.supply.shards

    def schema(self) -> Any:
        self._check_open("schema")
        return self.supply.schema() if isinstance(self.supply, Session) else None

    def state(self) -> State:
        self._check_open("state_dict()")
        return self.current.state()

    def hand_over(self) -> Supply:
        """Give the supply to a mix, which alone draws from it afterwards."""
        self.buffer.refuse(lambda: RuntimeError("this reader belongs to a mix; read the mix"))
        self.supply.join_mix()
        return self.supply

    def begin_by_shard(self) -> None:
        if self._by_shard:
            return
        if not (isinstance(self.supply, Session) and self.supply.is_by_shard):
            self.buffer.check()  # Unless Ctrl-C cut short an earlier call of this.
        if not isinstance(self.supply, Session) or self.supply.settings.order.shuffle:
            raise ValueError(
                "by_shard needs the stored order, so it cannot go with shuffle, mix or a table"
            )
        if self.buffer.place is not None:
            raise RuntimeError("call by_shard before reading any record")
        self.supply.deal_whole_shards()
        self.buffer.refuse(lambda: RuntimeError("this reader is being read by_shard"))
        self.current, self._by_shard = Buffer(self.supply), True

    async def find_next_shard(self, waiter: Waiter) -> tuple[Step, Buffer]:
        """Drop what is left of the current shard. The next counts as given after `enter_shard`."""
        session, left = self.supply, self.current
        assert isinstance(session, Session)
        if self._all_shards_given:
            raise StopAsyncIteration
        if not session.is_open():
            await wait_until_open(left, waiter)
        if session.stopping.is_set:
            raise reader_closed()
        if self._step is not None:
            left.abandon(_moved_on, session.state_after(self._step))
        while isinstance(found := session.step_at(left.place, self._step), Signal):
            await waiter.wait(found)
        if found is None:
            self._all_shards_given = True
            await wait_until_closed(left, waiter)
            raise StopAsyncIteration
        step, place = found
        return step, left.successor(place)

    def enter_shard(self, step: Step, buffer: Buffer) -> None:
        self._step, self.current = step, buffer

    def _check_open(self, what: str) -> None:
        if not self.supply.is_open():
            raise RuntimeError(f"{what} needs an open reader: use `async with` or `await` first")


def _moved_on() -> RuntimeError:
    return RuntimeError("by_shard has moved on; read a shard's records before asking for the next")
