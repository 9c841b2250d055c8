"""The rows of a row group that a reader's filter has kept. Order and states count them all."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


class Matches(NamedTuple):
    """`table` has the rows for which `mask` is true. Without a mask, it has all."""

    table: pa.Table
    mask: NDArray[np.bool_] | None = None

    @property
    def stored_rows(self) -> int:
        return len(self.table if self.mask is None else self.mask)

    def slice(self, low: int, high: int) -> "Matches":
        """Those among the stored rows `low` up to `high`."""
        if self.mask is None:
            return Matches(self.table.slice(low, high - low))
        mask, before = self.mask[low:high], np.count_nonzero(self.mask[:low])
        return Matches(self.table.slice(before, np.count_nonzero(mask)), mask)
