"""The map-style data set."""

import operator
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any, SupportsIndex, Unpack

from torch.utils.data import Dataset

from aioshard import sync
from aioshard.client import OpenIndexedOptions
from aioshard.specs.manifest import Spec
from aioshard.torch.errors import CARRYING

_fetched: ContextVar[dict[tuple[int, int], Any] | None] = ContextVar("fetched", default=None)
"""By data set and number, the rows of the batch that a subclass's `__getitem__` is working on."""


class TableDataset(Dataset):  # type: ignore[misc]
    """`aioshard.open_indexed`'s rows by number. The indexes are read here, once."""

    def __init__(self, spec: Spec, **options: Unpack[OpenIndexedOptions]) -> None:
        self._table = sync.open_indexed(spec, **options)

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, index: SupportsIndex | slice | list[int]) -> Any:
        """A row. A list, which a `BatchSampler` gives as a loader's `sampler`, gets a list."""
        with CARRYING:
            if isinstance(index, list):
                return self._table.get_many(index)
            if (fetched := _fetched.get()) and not isinstance(index, slice):
                key = id(self), operator.index(index)
                if key in fetched:
                    return fetched.pop(key)
            return self._table[index]

    def __getitems__(self, indices: Iterable[Any]) -> list[Any]:
        """A batch's rows, fetched concurrently."""
        indices = list(indices)
        if type(self).__getitem__ is TableDataset.__getitem__:
            with CARRYING:
                return self._table.get_many(list(map(operator.index, indices)))
        # A loader calls only this method, and would pass over what the subclass does to a row.
        token = _fetched.set(self._guessed_rows(indices))
        try:
            return [self[index] for index in indices]
        finally:
            _fetched.reset(token)

    def _guessed_rows(self, indices: list[Any]) -> dict[tuple[int, int], Any]:
        """A subclass may mean something else by an index, or handle a row's error itself."""
        try:
            numbers = list(map(operator.index, indices))
            rows = self._table.get_many(numbers)
        except Exception:
            return {}  # An error that matters comes again, in the subclass's own call.
        return {(id(self), number): row for number, row in zip(numbers, rows, strict=True)}
