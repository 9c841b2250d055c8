"""Hedging: deciding when to send a second copy of a slow request."""

import math
from collections import deque

_SAMPLES = 128  # Recent waits for a first byte.
_FEWEST_SAMPLES = 8
_CREDIT_PER_REPLY = 0.045  # Credits earned by each reply. A hedge costs one.
_MOST_CREDITS = 16.0
_SHORTEST_DELAY = 0.04  # Seconds. Below this, scheduling alone makes requests look slow.
_PAUSE_AFTER_THROTTLING = 2.0  # Seconds without hedges after the store has throttled.
_TIMELY_PER_LATE = 4


class Hedging:
    """Tracks one store's latency, and its credits for hedges."""

    def __init__(self) -> None:
        self._waits: deque[float] = deque(maxlen=_SAMPLES)
        self._credits = 1.0
        self._throttled_at = -math.inf
        self._late: set[object] = set()
        self._new_samples = 0
        self.answers = 0
        self.late_after = self.hedge_after = math.inf
        """Seconds after which a request is late, and after which it may be repeated."""

    def answered(self, wait: float) -> None:
        self._waits.append(wait)
        self._credits = min(_MOST_CREDITS, self._credits + _CREDIT_PER_REPLY)
        self.answers += 1
        self._new_samples += 1
        if self._new_samples >= max(_FEWEST_SAMPLES, len(self._waits) // 4):
            self._new_samples, waits = 0, sorted(self._waits)
            median, slow = waits[len(waits) // 2], waits[len(waits) * 9 // 10]
            self.hedge_after = max(_SHORTEST_DELAY, 1.6 * median, 1.25 * min(slow, 4 * median))
            self.late_after = (median + self.hedge_after) / 2

    def throttled(self, now: float) -> None:
        self._throttled_at = now

    def was_late(self, request: object) -> bool:
        """Mark a request as late; true if it was already.

        It is hedged only at a later check, when all other late requests have been marked too.
        """
        known = request in self._late
        self._late.add(request)
        return known

    def forget(self, request: object) -> None:
        self._late.discard(request)

    def allows(self, now: float, answers_before: int) -> bool:
        """Whether a late request may be repeated. It began after `answers_before` answers."""
        timely = self.answers - answers_before
        is_outlier = len(self._late) <= 1 + timely // _TIMELY_PER_LATE
        return (
            is_outlier and self._credits >= 1 and now - self._throttled_at > _PAUSE_AFTER_THROTTLING
        )

    def spend(self) -> None:
        self._credits -= 1

    def hedge_ended(self, wait: float) -> None:
        if wait > self.hedge_after:  # The hedge was slow too, so more would be wasted.
            self._credits = min(0.0, self._credits)
