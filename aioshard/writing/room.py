"""The part of a client's budget that all its writers share."""

import asyncio
import weakref

from aioshard.arguments import MIB
from aioshard.fetch.budget import Budget

PART_SIZE = 8 * MIB
_MOST_PARTS_IN_FLIGHT = 8  # Each is also copied by the transport that sends it.

_rooms: "weakref.WeakKeyDictionary[Budget, Room]" = weakref.WeakKeyDictionary()


class Room:
    """An eighth of it is queued, a quarter fills parts, and half is being sent."""

    def __init__(self, budget: Budget) -> None:
        self.held = self._writers = self.queued = 0
        budget.join(self)
        self.size = min(budget.share, 2 * _MOST_PARTS_IN_FLIGHT * PART_SIZE)
        budget.has_room(self, self.size)  # Readers give back what they hold beyond their share.
        budget.charge(self, self.size)
        self.for_filling = self.size // 4
        self.slots = asyncio.Semaphore(max(1, self.size // 2 // PART_SIZE))

    @classmethod
    def enter(cls, budget: Budget) -> "Room":
        room = _rooms[budget] = _rooms.get(budget) or cls(budget)
        room._writers += 1
        return room

    def leave(self, budget: Budget) -> None:
        self._writers -= 1
        if not self._writers:
            budget.charge(self, -self.held)
            budget.leave(self)
            del _rooms[budget]

    def give_back(self, size: int, /) -> None:
        """A writer has nothing that it could fetch again."""
