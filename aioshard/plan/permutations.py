"""Random choices that are the same on every machine and version of Python."""

import hashlib
import math
import sys
from array import array
from collections.abc import Iterator, MutableSequence

_SWAPS_IN_STEP = 4096  # About a millisecond of work.
_LISTED = 4096  # Permutations up to this size are held whole; Feistel rounds mix small ones badly.
_DOUBLE_ROUNDS = 3


def words(count: int, *key: object) -> "array[int]":
    """64-bit numbers that depend on the key alone."""
    digest = hashlib.shake_128(" ".join(map(str, key)).encode()).digest(8 * count)
    numbers = array("Q", digest)
    if sys.byteorder == "big":
        numbers.byteswap()
    return numbers


def shuffle(items: MutableSequence[int], *key: object) -> Iterator[int]:
    """A Fisher-Yates shuffle in place. It pauses often, giving how many first items are final."""
    size = len(items)
    for low in range(0, size, _SWAPS_IN_STEP):
        high = min(size, low + _SWAPS_IN_STEP)
        for place, word in enumerate(words(high - low, *key, low), low):
            other = place + word % (size - place)
            items[place], items[other] = items[other], items[place]
        yield high


class Permutation:
    """A random order of `range(size)`. A large one is a Feistel network, which needs no list."""

    def __init__(self, size: int, *key: object) -> None:
        self._size = size
        self._listed = list(range(size if size <= _LISTED else 0))
        for _ in shuffle(self._listed, *key):
            pass
        self._side = side = math.isqrt(size) + 1
        self._rounds = [
            [[word % side for word in words(side, *key, turn, half)] for half in "lr"]
            for turn in range(0 if self._listed else _DOUBLE_ROUNDS)
        ]

    def __getitem__(self, index: int) -> int:
        if self._listed:
            return self._listed[index]
        side = self._side
        while True:  # The network permutes a larger square, so repeat until in range.
            left, right = divmod(index, side)
            for for_left, for_right in self._rounds:
                left = (left + for_left[right]) % side
                right = (right + for_right[left]) % side
            index = left * side + right
            if index < self._size:
                return index
