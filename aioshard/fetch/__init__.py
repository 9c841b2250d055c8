"""Getting bytes from any source: retries, limits, read-ahead and the memory budget."""

from aioshard.fetch.fetcher import Fetcher
from aioshard.fetch.requests import Counters, Retry

__all__ = ["Counters", "Fetcher", "Retry"]
