"""The sync entry points."""

import weakref
from collections.abc import Iterable, Sequence
from typing import Any, Self, Unpack

from aioshard.client import ClientOptions, OpenOptions, divide_options, list_shards
from aioshard.plan.state import Saved
from aioshard.reading.mixing import Mix, Until
from aioshard.reading.options import ReadOptions
from aioshard.reading.session import Session
from aioshard.resolve import check_spec
from aioshard.shard import Shard
from aioshard.specs.manifest import Spec
from aioshard.sync.engine import PATIENCE, Engine
from aioshard.sync.reader import Parts, Reader


class Client:
    """`aioshard.Client` without `await`. Threads may share it, and a forked child reconnects."""

    def __init__(self, **options: Unpack[ClientOptions]) -> None:
        self._options = options
        self._connect()

    def __enter__(self) -> Self:
        self._engine.runtime.check_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._engine.close()

    def ls(self, spec: Spec, missing_ok: bool = False) -> list[Shard]:
        """The shards that a spec names, in the order in which they would be read."""
        engine = self._own_engine()
        return engine.call(lambda: list_shards(engine.runtime, spec, missing_ok))

    def open(self, spec: Spec, **options: Unpack[ReadOptions]) -> Reader[Any]:
        """A reader of the spec's records. Nothing is fetched until it is used."""
        return self._open(spec, options, closes_client=False)

    def _open(self, spec: Spec, options: ReadOptions, *, closes_client: bool) -> Reader[Any]:
        spec = check_spec(spec)

        def assemble() -> Parts:
            engine = self._own_engine()
            session = Session(engine.runtime, spec, options, owns_runtime=False)
            return Parts(session, engine, [engine] if closes_client else [])

        return Reader(assemble)

    def _connect(self) -> None:
        self._engine = Engine(self._options)
        weakref.finalize(self, self._engine.close, PATIENCE).atexit = False

    def _own_engine(self) -> Engine:
        self._engine.runtime.check_open()
        if self._engine.inherited:
            self._connect()
        return self._engine


def ls(spec: Spec, missing_ok: bool = False, **options: Unpack[ClientOptions]) -> list[Shard]:
    """`Client.ls` with a client of its own."""
    with Client(**options) as client:
        return client.ls(spec, missing_ok)


def open(spec: Spec, **options: Unpack[OpenOptions]) -> Reader[Any]:
    """`Client.open` with a client of its own, which closes with the reader."""
    for_client, for_reader = divide_options(options)
    return Client(**for_client)._open(spec, for_reader, closes_client=True)


def mix(
    readers: Iterable[Reader[Any]],
    weights: Sequence[float],
    *,
    seed: int = 0,
    until: Until = "first",
    state: Saved | None = None,
) -> Reader[Any]:
    """`aioshard.mix` for sync readers."""
    readers, weights = list(readers), list(weights)
    if not all(isinstance(reader, Reader) for reader in readers):
        raise TypeError("aioshard.sync.mix needs readers from aioshard.sync.open")

    def assemble() -> Parts:
        for reader in readers:
            reader._turn()
        supply = Mix([reader._outlet for reader in readers], weights, seed, until, state)
        owned = [engine for reader in readers for engine in reader._parts.owned]
        return Parts(supply, readers[0]._engine, owned)

    return Reader(assemble)
