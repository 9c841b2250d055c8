"""The bytes of read-ahead that all readers of one client share."""

from typing import Protocol


class Holder(Protocol):
    held: int

    def give_back(self, size: int, /) -> None:
        """Drop about this much of what is needed last."""


class Budget:
    """A reader may use what others leave free, and loses it when they need their equal share."""

    def __init__(self, size: int) -> None:
        self._size = self._free = size
        self._holders: set[Holder] = set()

    @property
    def share(self) -> int:
        return self._size // max(1, len(self._holders))

    def join(self, holder: Holder) -> None:
        self._holders.add(holder)

    def leave(self, holder: Holder) -> None:
        self._holders.discard(holder)

    def has_room(self, holder: Holder, size: int) -> bool:
        if self._free < size and holder.held + size <= self.share:
            largest = max(self._holders, key=lambda each: each.held)
            largest.give_back(min(size - self._free, largest.held - self.share))
        return self._free >= size

    def charge(self, holder: Holder, size: int) -> None:
        """Count bytes in, or out if negative. What a caller waits for may overdraw."""
        holder.held += size
        self._free -= size
