"""The sync writer. Records are encoded on the caller's thread, and cross to the loop in chunks."""

import threading
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, Self

from aioshard.shard import Shard
from aioshard.sync.loops import PATIENCE, wait_until_closed
from aioshard.sync.table import Owner
from aioshard.writing import writer as asynchronous
from aioshard.writing.target import Name, WriteOptions


class Writer:
    """What `create` gives. A clean exit from `with`, or `close`, publishes the shards.

    An exception, `abort` or dropping the writer discards whatever is unpublished.
    """

    def __init__(self, client: Owner, spec: Name, options: WriteOptions) -> None:
        self._client = client
        self._arguments = spec, options
        self._set_up()

    def _set_up(self) -> None:
        self._portal = portal = self._client._own_portal()
        self._inner = asynchronous.Writer(portal.resources, *self._arguments)
        # Reentrant, so that a signal handler can close the writer in the middle of a `write`.
        self._lock = threading.RLock()
        self._scope = self._inner._sink.scope
        finalizer = weakref.finalize(self, wait_until_closed, self._scope.close, PATIENCE)
        finalizer.atexit = False
        self._scope.stopping.subscribe(finalizer.detach)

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
                self._call(lambda: inner._sink.accept(ready))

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
        if not self._portal.inherited:
            self._scope.close()  # Frees a thread that waits for the store in `write`.
        self._end(lambda: self._inner.abort(), quietly=True)

    def _open(self) -> None:
        try:
            self._call(self._inner.__aenter__)
        except BaseException:
            self._free()
            raise

    def _call(self, work: Callable[[], Any]) -> None:
        if self._scope.is_stopping:
            self._inner._check()
        self._portal.call(work)

    def _turn(self) -> threading.RLock:
        if self._portal.inherited:
            if self._scope.loop is not None:
                raise RuntimeError(
                    "this writer had started before the fork, and stays with the parent"
                )
            self._set_up()
        return self._lock

    def _end(self, work: Callable[[], Any], *, quietly: bool) -> None:
        if quietly and self._portal.inherited:
            return
        with self._turn(), suppress(*[RuntimeError] * quietly):
            try:
                if quietly and self._scope.is_stopping:
                    self._inner._is_over = True
                elif not self._inner._is_over:
                    self._call(work)
            finally:
                self._free()

    def _free(self) -> None:
        wait_until_closed(self._scope.close, PATIENCE)
