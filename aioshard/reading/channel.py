"""The queue of blocks between the pump and a consumer, which may be on another thread."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable

from aioshard.arguments import KIB
from aioshard.errors import UnavailableError
from aioshard.plan.schedule import Step
from aioshard.reading.blocks import Block
from aioshard.runtime.signals import Signal

_BLOCK_COST = 1 * KIB  # So that empty blocks cannot pile up.
_MOST_PARTS = 1 << 20  # Sequence numbers that are kept free for the parts of a block.
_POLL_SECONDS = 0.02  # Between looks at whether the caller has reached an outage.


class Channel:
    """Carries blocks in order, and tells the pump how far the consumer has got.

    A block stays until a later one is asked for, so a `get` that was interrupted can be repeated.
    """

    def __init__(self) -> None:
        self._blocks: deque[Block] = deque()
        self._sequence = self._put = self._reached = self._wake_at = 0
        self._arrival = Signal()
        self._room = Signal()
        self._empty_since = math.inf
        self._first_epoch: int | None = None
        self._epoch_reached = self._epoch_allowed = 0
        self.ended = False
        self.by_step = False
        """Whether the consumer wants no block to hold more than one step."""
        self.abandoned: Step | None = None
        """A step whose remaining records the consumer does not want."""
        self.asked = Signal()

    def put(self, block: Block) -> None:
        self._sequence += _MOST_PARTS
        self._put += block.size + _BLOCK_COST
        block.sequence, block.reach = self._sequence, self._put
        self._empty_since = math.inf
        self._blocks.append(block)
        self._arrival.set()

    def room(self, limit: int) -> Signal | None:
        """A signal to wait for if more than `limit` bytes lie behind the consumer's block."""
        if self._put - self._reached > limit:
            self._wake_at = self._put - limit // 2
            self._room = Signal()
            if self._reached < self._wake_at:
                return self._room
        return None

    def may_read(self, epoch: int) -> bool:
        """Whether to read ahead into this epoch. A small data set would be fetched many times.

        The pump may be two epochs ahead of the consumer, and one more for each that is finished.
        """
        if self._first_epoch is None:
            self._first_epoch = self._epoch_reached = epoch
        return epoch <= max(self._epoch_allowed, 2 * self._epoch_reached - self._first_epoch + 2)

    async def wait_to_read(self, epoch: int) -> None:
        """For a pump that has nothing else to do: wait for the consumer, and allow the epoch."""
        if not self.may_read(epoch) and (room := self.room(0)) is not None:
            await room.wait()
        self._epoch_allowed = epoch

    async def wait_to_retry(
        self, error: UnavailableError, is_next: Callable[[], bool] = lambda: True
    ) -> None:
        """The rule for every outage that reading ahead meets.

        If the caller was waiting for the data when the retries ran out, this raises the error.
        Otherwise it returns once the caller is waiting, and the data is to be asked for again.
        `is_next` says whether the pump has nothing left to put before this data.
        """

        def is_awaited() -> bool:
            return is_next() and self._arrival.has_urgent_waiter()

        if is_awaited() and self._empty_since < error._raised_at:
            raise error
        while not is_awaited():
            await asyncio.sleep(_POLL_SECONDS)

    def put_back(self, block: Block) -> None:
        if not self._blocks or self._blocks[0].sequence > block.sequence:
            self._blocks.appendleft(block)

    def end(self) -> None:
        self.ended = True
        self._arrival.set()

    def discard(self) -> None:
        self._blocks = deque()
        self.end()

    def get(self, sequence: int) -> Block | Signal | None:
        """The first block from this one on, a signal to wait for, or `None` at the end."""
        blocks = self._blocks
        while blocks and blocks[0].sequence < sequence:
            blocks.popleft()
        if not blocks:
            self._empty_since = min(self._empty_since, time.monotonic())
            self.asked.set()
            # In this order, so that whatever the pump does meanwhile is seen or sets the signal.
            if self._arrival.is_set:
                self._arrival = Signal()
            ended = self.ended
            if not blocks:
                return None if ended else self._arrival
        if self.by_step and (parts := (whole := blocks[0]).parts()):
            for number, part in enumerate(parts, whole.sequence):
                part.sequence, part.reach = number, whole.reach
            # The joined block stays behind its parts, and its low number gets it dropped with them.
            blocks.extendleft(reversed(parts))
        block = blocks[0]
        self._reached = max(self._reached, block.reach)
        self._epoch_reached = block.step.group.epoch
        if self._reached >= self._wake_at:
            self._room.set()
        return block
