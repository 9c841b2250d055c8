"""The queue of blocks between the pump and a consumer, which may be on another thread."""

from collections import deque

from aioshard.arguments import KIB
from aioshard.reading.blocks import Block
from aioshard.reading.waiting import Signal

_BLOCK_COST = 1 * KIB  # So that empty blocks cannot pile up.


class Channel:
    """A block stays until a later one is asked for, so asking twice is harmless."""

    def __init__(self) -> None:
        self._blocks: deque[Block] = deque()
        self._sequence = self._put = self._reached = self._wake_at = 0
        self._arrival = Signal()
        self._room = Signal()
        self.ended = False

    async def put(self, block: Block, limit: int) -> None:
        """Waits while more than `limit` bytes lie behind the block that is being consumed."""
        self._sequence += 1
        self._put += block.size + _BLOCK_COST
        block.sequence, block.reach = self._sequence, self._put
        self._blocks.append(block)
        del block
        self._announce()
        if self._put - self._reached > limit:
            self._room, self._wake_at = Signal(), self._put - limit // 2
            if self._reached < self._wake_at:
                await self._room.wait()

    def end(self) -> None:
        self.ended = True
        self._announce()

    def discard(self) -> None:
        self._blocks = deque()
        self.end()

    def get(self, sequence: int) -> Block | Signal | None:
        """The first block from this one on, a signal to wait for, or `None` at the end."""
        # In this order, so that whatever the pump does meanwhile also sets the signal.
        arrival, ended, blocks = self._arrival, self.ended, self._blocks
        while blocks and blocks[0].sequence < sequence:
            blocks.popleft()
        if not blocks:
            return None if ended else arrival
        block = blocks[0]
        self._reached = max(self._reached, block.reach)
        if self._reached >= self._wake_at and not self._room.is_set:
            self._room.set()
        return block

    def _announce(self) -> None:
        arrival, self._arrival = self._arrival, Signal()
        arrival.set()
