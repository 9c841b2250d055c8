"""The async entry points."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, TypedDict, Unpack, cast

from aioshard.arguments import Size
from aioshard.fetch import Fetcher, Retry
from aioshard.plan.state import Saved
from aioshard.protocols import AsyncSource
from aioshard.reading.mixing import Mix, Until
from aioshard.reading.options import ReadOptions
from aioshard.reading.reader import Reader
from aioshard.reading.runtime import Runtime
from aioshard.reading.session import Session
from aioshard.resolve import check_spec, resolve
from aioshard.shard import Shard
from aioshard.specs.manifest import Spec


class ClientOptions(TypedDict, total=False):
    storage_options: Mapping[str, Any] | None
    sources: Mapping[str, AsyncSource] | None
    memory: Size
    concurrency: int | None
    retry: Retry


class OpenOptions(ReadOptions, ClientOptions, total=False):
    pass


def divide_options(options: OpenOptions) -> tuple[ClientOptions, ReadOptions]:
    names = ClientOptions.__annotations__
    return (
        cast(ClientOptions, {name: value for name, value in options.items() if name in names}),
        cast(ReadOptions, {name: value for name, value in options.items() if name not in names}),
    )


async def list_shards(runtime: Runtime, spec: Spec, missing_ok: bool) -> list[Shard]:
    spec = check_spec(spec)
    return await runtime.run(lambda: resolve(spec, Fetcher(runtime.stores), missing_ok=missing_ok))


class Client:
    """Holds connections, credentials and the memory budget for any number of readers.

    The options are `storage_options`, `sources`, `memory="256MiB"`, `concurrency` and `retry`.
    Closing the client closes its readers.
    """

    def __init__(self, **options: Unpack[ClientOptions]) -> None:
        self._runtime = Runtime(**options)

    async def __aenter__(self) -> Self:
        self._runtime.loop()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._runtime.aclose()

    async def ls(self, spec: Spec, missing_ok: bool = False) -> list[Shard]:
        """The shards that a spec names, in the order in which they would be read."""
        return await list_shards(self._runtime, spec, missing_ok)

    def open(self, spec: Spec, **options: Unpack[ReadOptions]) -> Reader[Any]:
        """A reader of the spec's records. Nothing is fetched until it is entered or read."""
        return Reader(Session(self._runtime, spec, options, owns_runtime=False))


async def ls(spec: Spec, missing_ok: bool = False, **options: Unpack[ClientOptions]) -> list[Shard]:
    """`Client.ls` with a client of its own."""
    async with Client(**options) as client:
        return await client.ls(spec, missing_ok)


def open(spec: Spec, **options: Unpack[OpenOptions]) -> Reader[Any]:
    """`Client.open` with a client of its own, which closes with the reader."""
    for_client, for_reader = divide_options(options)
    return Reader(Session(Runtime(**for_client), spec, for_reader, owns_runtime=True))


def mix(
    readers: Iterable[Reader[Any]],
    weights: Sequence[float],
    *,
    seed: int = 0,
    until: Until = "first",
    state: Saved | None = None,
) -> Reader[Any]:
    """A reader that owns these unopened readers and draws each record from one, by weight.

    It ends when a draw finds its reader empty, or with `until="all"` when all are.
    """
    readers = list(readers)
    if not all(isinstance(reader, Reader) for reader in readers):
        raise TypeError("mix needs readers from aioshard.open; aioshard.sync.mix takes sync ones")
    mixed: Reader[Any] = Reader(Mix([r._outlet for r in readers], weights, seed, until, state))
    mixed._owner = readers
    return mixed
