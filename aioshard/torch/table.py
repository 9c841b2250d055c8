"""The map-style data set."""

import operator
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any, SupportsIndex, Unpack

from torch.utils.data import Dataset

from aioshard import sync
from aioshard.client import OpenIndexedOptions
from aioshard.docstrings import section, with_sections
from aioshard.specs.manifest import Spec
from aioshard.torch.errors import FORWARD_ERRORS

_fetched: ContextVar[dict[tuple[int, int], Any] | None] = ContextVar("fetched", default=None)
"""The rows fetched ahead for a subclass's `__getitem__`, by data set and row number."""


@with_sections(section(sync.open_indexed, "Options"), section(sync.Client, "Client options"))
class TableDataset(Dataset):  # type: ignore[misc]
    """A map-style data set of a table's rows. It loads the indexes once, when it is made.

    A sampler decides the order and the shares. The rows of a batch are fetched concurrently.

    Raises:
        Whatever `aioshard.open_indexed` raises.

    Example:
        dataset = TableDataset("data/train.tsv")
        loader = DataLoader(dataset, batch_size=64, shuffle=True)
    """

    def __init__(self, spec: Spec, **options: Unpack[OpenIndexedOptions]) -> None:
        self._table = sync.open_indexed(spec, **options)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self._table!r}>"

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, index: SupportsIndex | slice | list[int]) -> Any:
        """A row; or a list of rows for a slice, or for a list such as `BatchSampler` gives."""
        with FORWARD_ERRORS:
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
            with FORWARD_ERRORS:
                return self._table.get_many(list(map(operator.index, indices)))
        # A loader calls only this method, which must not bypass the subclass's `__getitem__`.
        token = _fetched.set(self._prefetch(indices))
        try:
            return [self[index] for index in indices]
        finally:
            _fetched.reset(token)

    def _prefetch(self, indices: list[Any]) -> dict[tuple[int, int], Any]:
        """Fetch the rows ahead, if possible: a subclass may mean something else by an index."""
        try:
            numbers = list(map(operator.index, indices))
            rows = self._table.get_many(numbers)
        except Exception:
            return {}  # An error that matters comes again, in the subclass's own call.
        return {(id(self), number): row for number, row in zip(numbers, rows, strict=True)}
