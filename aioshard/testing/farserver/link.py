"""When bytes would arrive over a distant link.

A reply goes out in slices, each at the time when its last byte would have arrived, so no client
sees more than the rates allow. A connection reserves one slice at a time, and the link carries them
in the order of reservation, which shares it evenly.
"""

import math

# Few system calls at high rates, yet a steady trickle at low ones.
_SLICE_SECONDS = 0.005
_LARGEST_SLICE = 1 << 20
# Seconds of delay that a connection may make up for. Late timers must not lower the rate, but a
# client that paused must not get a burst.
_CATCH_UP = 0.01


class Link:
    def __init__(
        self, first_byte: float, connect: float, connection_rate: int | None, link_rate: int | None
    ):
        self.first_byte = first_byte
        self.connect = connect
        self._connection_rate = connection_rate or math.inf
        self._link_rate = link_rate or math.inf
        slowest = min(self._connection_rate, self._link_rate)
        self.slice_size = math.ceil(min(slowest * _SLICE_SECONDS, _LARGEST_SLICE))
        self._free_at = 0.0

    def reserve(self, size: int, ready_at: float, now: float) -> float:
        """When `size` bytes have crossed, on a connection that has been free since `ready_at`."""
        start = max(ready_at, now - _CATCH_UP)
        self._free_at = max(self._free_at, start) + size / self._link_rate
        return max(self._free_at, start + size / self._connection_rate)
