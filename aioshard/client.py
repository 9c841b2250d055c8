"""The async entry points."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import aclosing
from typing import (
    Any,
    Concatenate,
    Generic,
    Literal,
    ParamSpec,
    Required,
    Self,
    TypedDict,
    TypeVar,
    Unpack,
    cast,
    overload,
)

from aioshard.arguments import Size
from aioshard.fetch import Fetcher, Retry
from aioshard.fetch.cache import Cache
from aioshard.plan.state import Saved
from aioshard.protocols import AsyncSource, AsyncSplitter
from aioshard.reading.mix import Mix, Until
from aioshard.reading.opening import Session
from aioshard.reading.options import ReadOptions
from aioshard.reading.reader import Reader
from aioshard.resolve import check_spec, resolve
from aioshard.resources import Resources
from aioshard.shard import Position, Shard
from aioshard.specs.manifest import Spec
from aioshard.table import building
from aioshard.table.options import Path, TableOptions
from aioshard.table.table import Table
from aioshard.writing.target import Name, WriteOptions
from aioshard.writing.writer import Writer

F = TypeVar("F")
P = ParamSpec("P")
T = TypeVar("T")

_OfBytes = Literal["byte_lines", "recordio", "tfrecord", "whole"]
_OfDicts = Literal["tar", "parquet", "carbondata"]
_At = tuple[Position, T]


class ClientOptions(TypedDict, total=False):
    storage_options: Mapping[str, Any] | None
    sources: Mapping[str, AsyncSource] | None
    memory: Size
    concurrency: int | None
    retry: Retry
    hedge: bool
    cache: Cache | Path | None


class OpenOptions(ReadOptions, ClientOptions, total=False):
    pass


class OpenIndexedOptions(TableOptions, ClientOptions, total=False):
    pass


class CreateOptions(WriteOptions, ClientOptions, total=False):
    pass


# These narrow the options to those under which the format decides a record's type. A checker
# objects to narrowing a key, and honours it all the same.
class _Bare(OpenOptions, Generic[F], total=False):
    format: Required[F]  # type: ignore[misc]
    transform: None  # type: ignore[misc]
    positions: Literal[False]  # type: ignore[misc]


class _Positions(OpenOptions):
    positions: Literal[True]  # type: ignore[misc]


class _Placed(_Positions, Generic[F], total=False):
    format: Required[F]  # type: ignore[misc]
    transform: None  # type: ignore[misc]


class _Rows(OpenIndexedOptions, Generic[F], total=False):
    format: Required[F]  # type: ignore[misc]
    transform: None  # type: ignore[misc]
    companions: tuple[()]  # type: ignore[misc]


def divide_options(options: Mapping[str, Any]) -> tuple[ClientOptions, Any]:
    """Those of the client, and the others."""
    names = ClientOptions.__annotations__
    return (
        cast(ClientOptions, {name: value for name, value in options.items() if name in names}),
        {name: value for name, value in options.items() if name not in names},
    )


async def list_shards(resources: Resources, spec: Spec, missing_ok: bool) -> list[Shard]:
    spec = check_spec(spec)
    return await resources.scope.run(
        lambda: resolve(spec, resources.fetcher(Fetcher), missing_ok=missing_ok)
    )


@overload
def open(spec: Spec, **options: Unpack[_Bare[Literal["text"]]]) -> Reader[str]: ...
@overload
def open(spec: Spec, **options: Unpack[_Bare[_OfBytes]]) -> Reader[bytes]: ...
@overload
def open(spec: Spec, **options: Unpack[_Bare[Literal["tsv"]]]) -> Reader[list[str]]: ...
@overload
def open(spec: Spec, **options: Unpack[_Bare[Literal["csv"]]]) -> Reader[dict[str, str]]: ...
@overload
def open(spec: Spec, **options: Unpack[_Bare[_OfDicts]]) -> Reader[dict[str, Any]]: ...
@overload
def open(spec: Spec, **options: Unpack[_Bare[AsyncSplitter[T]]]) -> Reader[T]: ...
@overload
def open(spec: Spec, **options: Unpack[_Placed[Literal["text"]]]) -> Reader[_At[str]]: ...
@overload
def open(spec: Spec, **options: Unpack[_Placed[_OfBytes]]) -> Reader[_At[bytes]]: ...
@overload
def open(spec: Spec, **options: Unpack[_Placed[Literal["tsv"]]]) -> Reader[_At[list[str]]]: ...
@overload
def open(spec: Spec, **options: Unpack[_Placed[Literal["csv"]]]) -> Reader[_At[dict[str, str]]]: ...
@overload
def open(spec: Spec, **options: Unpack[_Placed[_OfDicts]]) -> Reader[_At[dict[str, Any]]]: ...
@overload
def open(spec: Spec, **options: Unpack[_Placed[AsyncSplitter[T]]]) -> Reader[_At[T]]: ...
@overload
def open(spec: Spec, **options: Unpack[_Positions]) -> Reader[_At[Any]]: ...
@overload
def open(spec: Spec, **options: Unpack[OpenOptions]) -> Reader[Any]: ...
def open(spec: Spec, **options: Unpack[OpenOptions]) -> Reader[Any]:
    """`Client.open` with a client of its own, which closes with the reader."""
    for_client, for_reader = divide_options(options)
    return Reader(Session(Resources(True, **for_client), spec, for_reader))


@overload
def open_indexed(spec: Spec, **options: Unpack[_Rows[Literal["text"]]]) -> Table[str]: ...
@overload
def open_indexed(spec: Spec, **options: Unpack[_Rows[_OfBytes]]) -> Table[bytes]: ...
@overload
def open_indexed(spec: Spec, **options: Unpack[_Rows[Literal["tsv"]]]) -> Table[list[str]]: ...
@overload
def open_indexed(spec: Spec, **options: Unpack[_Rows[AsyncSplitter[T]]]) -> Table[T]: ...
@overload
def open_indexed(spec: Spec, **options: Unpack[OpenIndexedOptions]) -> Table[Any]: ...
def open_indexed(spec: Spec, **options: Unpack[OpenIndexedOptions]) -> Table[Any]:
    """`Client.open_indexed` with a client of its own, which closes with the table."""
    for_client, for_table = divide_options(options)
    return Table(Resources(True, **for_client), spec, for_table)


def typed_as(model: F) -> Callable[[object], F]:
    """A decorator that gives a function the model's overloads, and changes nothing else."""
    return lambda function: cast(F, function)


def as_method(model: Callable[P, T]) -> Callable[Concatenate[Any, P], T]:
    """Only for `typed_as`. A type checker applies this to each of the overloads."""
    return cast("Callable[Concatenate[Any, P], T]", model)


class Client:
    """Holds connections, credentials and the memory budget for any number of readers.

    The options are `storage_options`, `sources`, `memory="256MiB"`, `concurrency`, `retry`,
    `hedge` and `cache`.
    Closing the client closes its readers.
    """

    def __init__(self, **options: Unpack[ClientOptions]) -> None:
        self._resources = Resources(**options)

    async def __aenter__(self) -> Self:
        self._resources.scope.check_loop()
        self._resources.scope.bind()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._resources.scope.aclose()

    async def ls(self, spec: Spec, missing_ok: bool = False) -> list[Shard]:
        """The shards that a spec names, in the order in which they would be read."""
        return await list_shards(self._resources, spec, missing_ok)

    @typed_as(as_method(open))
    def open(self, spec: Spec, **options: Unpack[ReadOptions]) -> Reader[Any]:
        """A reader of the spec's records. Nothing is fetched until it is entered or read."""
        return Reader(Session(self._resources, spec, options))

    @typed_as(as_method(open_indexed))
    def open_indexed(self, spec: Spec, **options: Unpack[TableOptions]) -> Table[Any]:
        """A table of the spec's rows. Its indexes are found when it is entered or awaited."""
        return Table(self._resources, spec, options)

    def create(self, spec: Name, **options: Unpack[WriteOptions]) -> Writer:
        """A writer of one shard, of `name@N`, or with `max_size` of numbered shards."""
        return Writer(self._resources, spec, options)

    async def build_index(
        self,
        spec: Spec,
        *,
        kind: str = "auto",
        target: Path | None = None,
        overwrite: bool = False,
        format: str | AsyncSplitter[Any] = "auto",
    ) -> list[str]:
        """Write each shard's index, beside it or in `target`. Gives the URLs written."""
        return await building.build_index(self._resources, spec, kind, target, overwrite, format)


async def ls(spec: Spec, missing_ok: bool = False, **options: Unpack[ClientOptions]) -> list[Shard]:
    """`Client.ls` with a client of its own."""
    async with aclosing((resources := Resources(True, **options)).scope):
        return await list_shards(resources, spec, missing_ok)


async def build_index(
    spec: Spec,
    *,
    kind: str = "auto",
    target: Path | None = None,
    overwrite: bool = False,
    format: str | AsyncSplitter[Any] = "auto",
    **options: Unpack[ClientOptions],
) -> list[str]:
    """`Client.build_index` with a client of its own."""
    async with aclosing((resources := Resources(True, **options)).scope):
        return await building.build_index(resources, spec, kind, target, overwrite, format)


def create(spec: Name, **options: Unpack[CreateOptions]) -> Writer:
    """`Client.create` with a client of its own, which closes with the writer."""
    for_client, for_writer = divide_options(options)
    return Writer(Resources(True, **for_client), spec, for_writer)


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
