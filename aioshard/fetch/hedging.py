"""When a slow request is worth repeating."""

import math
from collections import deque

_SAMPLES = 128  # Recent waits for a first byte.
_FEWEST_SAMPLES = 8
_SHARE = 0.045  # Hedges earned by each answer.
_MOST_SAVED = 16.0
_SHORTEST_PATIENCE = 0.04  # Seconds. Below this, scheduling alone makes requests look slow.
_CALM = 2.0  # Seconds without hedges after the store has throttled.
_PROMPT_FOR_EACH_LATE = 4


class Hedging:
    """One store's recent answers, and the extra requests that they have earned."""

    def __init__(self) -> None:
        self._waits: deque[float] = deque(maxlen=_SAMPLES)
        self._saved = 1.0
        self._throttled_at = -math.inf
        self._late: set[object] = set()
        self._unseen = 0
        self.answers = 0
        self.usual = self.patience = math.inf
        """Seconds after which a request is late, and after which it may be repeated."""

    def answered(self, wait: float) -> None:
        self._waits.append(wait)
        self._saved = min(_MOST_SAVED, self._saved + _SHARE)
        self.answers += 1
        self._unseen += 1
        if self._unseen >= max(_FEWEST_SAMPLES, len(self._waits) // 4):
            self._unseen, waits = 0, sorted(self._waits)
            median, slow = waits[len(waits) // 2], waits[len(waits) * 9 // 10]
            self.patience = max(_SHORTEST_PATIENCE, 1.6 * median, 1.25 * min(slow, 4 * median))
            self.usual = (median + self.patience) / 2

    def throttled(self, now: float) -> None:
        self._throttled_at = now

    def was_late(self, request: object) -> bool:
        """Note a late request. Only a second look may hedge it, when its peers are noted too."""
        known = request in self._late
        self._late.add(request)
        return known

    def forget(self, request: object) -> None:
        self._late.discard(request)

    def allows(self, now: float, answers_before: int) -> bool:
        """Whether a late request may be repeated. It began after `answers_before` answers."""
        prompt = self.answers - answers_before
        stands_out = len(self._late) <= 1 + prompt // _PROMPT_FOR_EACH_LATE
        return stands_out and self._saved >= 1 and now - self._throttled_at > _CALM

    def spend(self) -> None:
        self._saved -= 1

    def hedge_ended(self, wait: float) -> None:
        if wait > self.patience:  # It was slow too, so the store is, and more would be wasted.
            self._saved = min(0.0, self._saved)
