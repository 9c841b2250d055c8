"""The built-in batch strategies."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import TypeVar

from aioshard.arguments import seconds, whole_number
from aioshard.protocols import Feed

T = TypeVar("T")


@dataclass(frozen=True)
class ByCount:
    """Lists of `n` records.

    A list is shorter at the end and before a fault, unless `drop_last` leaves that one out, and
    when `max_wait` seconds pass with some records ready.
    """

    n: int
    drop_last: bool = False
    max_wait: float | None = None

    def __post_init__(self) -> None:
        whole_number("the batch size", self.n, minimum=1)
        if self.max_wait is not None:
            seconds("max_wait", self.max_wait, allow_zero=True)

    async def __call__(self, feed: Feed[T], /) -> AsyncGenerator[list[T], None]:
        while count := await feed.count(self.n, self.max_wait):
            if count < self.n and self.drop_last and feed.exhausted:
                return
            yield feed.take(count)
