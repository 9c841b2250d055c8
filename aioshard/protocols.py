"""All that a third party writes: a store, a record format or a way to batch."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeVar, runtime_checkable

from aioshard.errors import CorruptError
from aioshard.shard import Directory, Shard

T = TypeVar("T")
B_co = TypeVar("B_co", covariant=True)


@runtime_checkable
class AsyncSource(Protocol):
    """A store. Each call makes one attempt and raises one of aioshard's errors if it fails.

    `UnavailableError` is retried; any other exception reaches the caller.
    """

    def scan(
        self, directory: str, /, *, prefix: str, recursive: bool
    ) -> AsyncGenerator[list[Shard | Directory], None]:
        """Give pages, in any order, of the entries whose URL starts with `directory + prefix`.

        `directory` ends with a slash. A recursive scan gives the shards at any depth; otherwise
        each subfolder is one `Directory`. A folder that does not exist has no entries.
        """

    async def stat(self, url: str, /) -> Shard | Directory:
        """Describe exactly this name, or raise `NotFoundError`."""

    def read(self, shard: Shard, start: int, stop: int | None, /) -> AsyncGenerator[bytes, None]:
        """Give the bytes from `start` up to `stop`, which is exclusive and clamped to the size.

        They come from `shard.version`, or the call raises `ChangedError`.
        """

    async def aclose(self) -> None: ...


class After(str):
    """A URL in place of a token, for a source with `lists_after`: the page starts after it."""

    __slots__ = ()


@runtime_checkable
class PagedSource(Protocol):
    """A private ability: with it, a failed listing goes on from its page instead of its start."""

    async def list_page(
        self, directory: str, /, *, prefix: str, recursive: bool, token: str | None
    ) -> tuple[Iterable[Shard | Directory], str | None]:
        """One page of `scan`, and the next page's token. Making the entries may be put off."""


@runtime_checkable
class WritableSource(Protocol):
    """A private ability: publishing a file that fits in memory."""

    async def put(self, url: str, data: bytes, /, *, overwrite: bool) -> None:
        """It appears whole or not at all. Without `overwrite`, a taken name is an `ExistsError`."""


class Upload(Protocol):
    """A large file on its way. Every call is safe to repeat, and nothing shows before `publish`."""

    in_order: bool
    """Whether each part must have arrived before the next is sent."""

    async def put_part(self, number: int, offset: int, data: bytes, /, *, last: bool) -> None:
        """Parts count from 0. All but the last are whole mebibytes, and at least 8 of them."""

    async def publish(self, *, overwrite: bool) -> None: ...

    async def abort(self) -> None: ...


@runtime_checkable
class UploadingSource(WritableSource, Protocol):
    """A private ability: all that a writer needs."""

    async def begin_upload(self, url: str, /) -> Upload: ...

    async def delete(self, url: str, /) -> None:
        """A name that does not exist is no error."""


class Receiver(Protocol):
    """Is told of a flight's progress, on the event loop and in no task."""

    def stirred(self) -> None:
        """The connection took a step in opening, which may have waited behind earlier reads."""

    def received(self, chunk: bytes | memoryview) -> None:
        """A view is good only until this returns."""

    def completed(self) -> None: ...

    def needs_task(self) -> None:
        """Something is out of the ordinary. Nothing more is told, and `resume` says what."""


class Flight(Protocol):
    """A read whose request has been sent."""

    @property
    def is_unread(self) -> bool:
        """Whether something has arrived, and waits while earlier reads are served."""

    def resume(self) -> AsyncGenerator[bytes, None]:
        """The bytes that the receiver has not had, as `read` gives them. It is told no more."""

    def abandon(self) -> None: ...


@runtime_checkable
class PromptSource(Protocol):
    """A private ability: a read that needs no task while all goes well."""

    def send_read(
        self, shard: Shard, start: int, stop: int, receiver: Receiver, /
    ) -> Flight | None:
        """Ask for a range within the shard's size. `None` if that cannot be done at once."""


@runtime_checkable
class NearSource(Protocol):
    """A private ability of a store so near that a trip to a thread costs more than a read."""

    def read_ranges(self, shard: Shard, starts: Sequence[int], stops: Sequence[int]) -> list[bytes]:
        """Blocks, on any thread. Each range lies within the shard's size."""


@dataclass(slots=True)
class SplitContext:
    """What a splitter knows about the shard that it is given."""

    shard: Shard
    max_record: int
    _skip: Callable[[CorruptError], None] | None = field(default=None, repr=False)

    def corrupt(self, reason: str, offset: int | None = None) -> None:
        """Raise `CorruptError`, or count a skip and return if the reader skips bad records."""
        error = CorruptError(reason, url=self.shard.url, offset=offset)
        if self._skip is None:
            raise error
        self._skip(error)


@runtime_checkable
class AsyncSplitter(Protocol[T]):
    """A record format. An optional `decode(frames)`, list to list, runs after shuffling."""

    def split(
        self, chunks: AsyncIterator[bytes], context: SplitContext, /
    ) -> AsyncGenerator[list[T], None]:
        """Cut one decompressed shard into records, wherever the chunks happen to end."""


class Feed(Protocol[T]):
    """The records that a batch strategy draws from."""

    @property
    def exhausted(self) -> bool:
        """Whether the end or a fault has been met, so that waiting would bring no more."""

    async def peek(self, n: int, max_wait: float | None = None) -> list[T]:
        """The next `n` records, which stay in the feed.

        There are fewer only at the end, before a fault, or after `max_wait` seconds. The list is
        empty only at the end: `peek` waits for the first record however long that takes.
        """

    async def count(self, n: int, max_wait: float | None = None) -> int:
        """The length of what `peek` would give, at less cost."""

    def take(self, n: int) -> list[T]:
        """Remove and give the next `n` records, which `peek` has shown."""


class BatchStrategy(Protocol[T, B_co]):
    """Makes batches. It takes records just before it yields, and keeps none across a yield."""

    def __call__(self, feed: Feed[T], /) -> AsyncGenerator[B_co, None]: ...
