"""One shard's bytes in order, from the parts that a read-ahead fetches for it."""

from typing import TYPE_CHECKING, Any, TypeGuard

from aioshard.arguments import KIB
from aioshard.errors import UnavailableError
from aioshard.fetch.cache import LARGE_BLOCK
from aioshard.fetch.transfer import Transfer, adapted, reads_in_one_pass
from aioshard.shard import Shard
from aioshard.specs.origins import is_pipe

if TYPE_CHECKING:
    from aioshard.fetch.readahead import ReadAhead

SMALLEST_STRIDE = 64 * KIB

Span = tuple[Shard, int, int | None]


class Stream:
    """A shard's bytes from some offset on. It reads ahead to `until`, and further on demand."""

    __slots__ = ("_end", "ahead", "early", "parts", "planned", "position", "shard", "until")

    def __init__(
        self, ahead: "ReadAhead[Any]", shard: Shard, start: int, until: int | None
    ) -> None:
        self.ahead = ahead
        self.shard = shard
        self.parts: list[Transfer] = []
        self.early: object = None
        """What its consumer has made of it before its turn."""
        self._aim(start, until)

    def _aim(self, start: int, until: int | None) -> None:
        self._end = 1 << 62 if self.shard.size is None else self.shard.size
        self.position = self.planned = start
        self.until = self._end if until is None else min(until, self._end)

    def restart(self, start: int, until: int | None) -> None:
        self.drop_parts()
        self._aim(start, until)
        self.ahead.replan()

    def read_to_end(self) -> None:
        self.until = self._end
        self.ahead.replan()

    def drop_parts(self) -> None:
        while self.parts:
            self.ahead.release(self.parts.pop())

    def finish(self) -> None:
        self.drop_parts()
        self.planned = self.until = self._end

    def next_size(self, part_size: int) -> int:
        size = self._wanted_size(part_size)
        if self.ahead.fetcher.stores.cache is None or not self.shard.version:
            return size
        # Parts end where the cache's blocks do, or neighbours would wait for each other.
        return min(self._end - self.planned, size + -(self.planned + size) % LARGE_BLOCK)

    def _wanted_size(self, part_size: int) -> int:
        left = self.until - self.planned
        if left <= 0:
            # The record that crosses `until` is long, so look twice as far each time.
            return min(self._end - self.planned, part_size, max(SMALLEST_STRIDE, -left))
        return left if left <= part_size + part_size // 2 else part_size

    def plan(self, size: int) -> None:
        start = self.planned
        if reads_in_one_pass(self.shard):
            self.planned, stop = self._end, None
        else:
            self.planned = stop = start + size
        self.parts.append(self.ahead.begin(Transfer(self.shard, start, stop, size)))

    def read_ready(self) -> bytes:
        """The next chunk if it has arrived, or else nothing."""
        while self.parts:
            part = self.parts[0]
            if part.chunks:
                chunk = part.take()
                self.position += len(chunk)
                self.ahead.consume(len(chunk))
                return chunk
            if not part.done or part.error is not None:
                break
            self.ahead.release(self.parts.pop(0))
            self.ahead.refill()
        return b""

    def peek_whole(self) -> list[bytes]:
        """The whole shard, if it has arrived and none of it has been read."""
        chunks: list[bytes] = []
        if self.parts and not self.position and self.parts[-1].position == self._end:
            for part in self.parts:
                if not part.done or part.error is not None:
                    return []
                chunks += part.chunks
        return chunks

    def skip_whole(self) -> None:
        self.position = self._end
        self.ahead.consume(self._end)

    async def read(self) -> bytes:
        """The next chunk, or nothing at the end of the shard."""
        while not (chunk := self.read_ready()):
            if not self.parts:
                if self.planned >= self._end:
                    break
                self.plan(self.next_size(self.ahead.part_size(1)))
            elif self.parts[0].error is None:
                self.ahead.starve()
                await self.parts[0].arrival()
            else:
                await self._recover(self.parts[0].error)
        return chunk

    def drop_failed_parts(self) -> None:
        """Forget the parts from the first that met an outage on, so that they are fetched again."""
        failed = (n for n, part in enumerate(self.parts) if self._may_retry(part.error))
        if (first := next(failed, None)) is not None:
            self.planned = max(self.position, self.parts[first].start)
            while len(self.parts) > first:
                self.ahead.release(self.parts.pop())

    def _may_retry(self, error: BaseException | None) -> TypeGuard[UnavailableError]:
        """A pipe cannot be read again, and a shard with no version or ranges may have changed."""
        shard = self.shard
        return (
            isinstance(error, UnavailableError)
            and adapted(shard, error) is None
            and not is_pipe(shard)
            and bool(shard.seekable or shard.version or not self.position)
        )

    async def _recover(self, error: BaseException) -> None:
        if (other := adapted(self.shard, error)) is not None:
            self.shard = other
            self.restart(self.position, max(self.until, self.position + 1))
        elif self._may_retry(error):
            await self.ahead.retry(error)
        else:
            raise error
