"""The sync writer. Records are encoded on the caller's thread, and cross to the loop in chunks."""

import os
import threading
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, Self

from aioshard.shard import Shard
from aioshard.sync.engine import PATIENCE
from aioshard.sync.table import Owner
from aioshard.tasks import on_our_thread
from aioshard.writing import writer as asynchronous
from aioshard.writing.sink import Sink
from aioshard.writing.target import Name, WriteOptions


class Writer:
    """What `create` gives. A clean exit from `with`, or `close`, publishes the shards.

    An exception, `abort` or dropping the writer discards whatever is unpublished.
    """

    def __init__(
        self,
        client: Owner,
        spec: Name,
        options: WriteOptions,
        *,
        closes_client: bool,
    ) -> None:
        self._client = client
        self._arguments = spec, options
        self._closes_client = closes_client
        self._set_up()

    def _set_up(self) -> None:
        self._engine = engine = self._client._own_engine()
        self._inner = asynchronous.Writer(engine.runtime, *self._arguments, owns_runtime=False)
        # Reentrant, so that a signal handler can close the writer in the middle of a `write`.
        self._lock = threading.RLock()
        finalizer = weakref.finalize(self, _drop, self._inner._sink, os.getpid())
        finalizer.atexit = False
        self._inner._sink.stopping.subscribe(finalizer.detach)
        self._inner._finalizer.detach()  # It would not know of a fork.

    def __enter__(self) -> Self:
        with self._turn():
            self._open()
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self._end(lambda: self._inner.__aexit__(kind), quietly=kind is not None)

    @property
    def shards(self) -> list[Shard]:
        """Those published so far, in order, with their sizes and counts."""
        return self._inner.shards

    def write(self, record: Any) -> None:
        """If it raises `ValueError`, the record is not written, and the writer goes on."""
        with self._turn():
            inner = self._inner
            if not inner._open:
                self._open()
            inner._check()
            inner._dealer.add(record)
            if ready := inner._dealer.ready:
                if on_our_thread():  # Perhaps the loop's own, which the engine refuses to block.
                    self._call(lambda: inner._sink.accept(ready))
                else:
                    inner._sink.accept_blocking(ready)

    def write_many(self, records: Iterable[Any]) -> None:
        """As `write` for each in turn."""
        asynchronous.check_many(records)
        for record in records:
            self.write(record)

    def close(self) -> None:
        """Publish everything, and free the writer."""
        self._end(lambda: self._inner.aclose(), quietly=False)

    def abort(self) -> None:
        """Discard whatever is unpublished, and free the writer."""
        if not self._engine.inherited:
            self._inner._sink.stopping.set()  # Frees a thread that waits for the store in `write`.
        self._end(lambda: self._inner.abort(), quietly=True)

    def _open(self) -> None:
        try:
            self._call(self._inner.__aenter__)
        except BaseException:
            self._free()
            raise

    def _call(self, work: Callable[[], Any]) -> None:
        if self._engine.runtime.closed:
            self._inner._check()
        self._engine.call(work)

    def _turn(self) -> threading.RLock:
        if self._engine.inherited:
            if self._inner._sink.started:
                raise RuntimeError(
                    "this writer had started before the fork, and stays with the parent"
                )
            self._set_up()
        return self._lock

    def _end(self, work: Callable[[], Any], *, quietly: bool) -> None:
        if quietly and self._engine.inherited:
            return
        with self._turn(), suppress(*[RuntimeError] * quietly):
            try:
                if not self._inner._is_over:
                    self._call(work)
            finally:
                self._free()

    def _free(self) -> None:
        _drop(self._inner._sink, os.getpid())
        if self._closes_client:
            self._client.close()


def _drop(sink: Sink, pid: int) -> None:
    if pid == os.getpid():
        sink.stopping.set()
        if sink.started and not on_our_thread():
            sink.closed.block(PATIENCE)
