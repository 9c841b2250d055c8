"""Ends an endless batch reader that keeps no row. The core cannot: we drop the rows after it."""

from typing import Any

import aioshard
from aioshard.compat._readers.options import Options
from aioshard.plan.epochs import empty_epoch_limit


class BarrenGuard:
    def __init__(self, core: aioshard.sync.Reader[Any], options: Options) -> None:
        self._core, self._is_endless = core, options.num_epochs is None
        self._patience = empty_epoch_limit(options.shuffle, options.shard_count or 1)
        self._dropping_since: int | None = None

    def kept(self) -> None:
        self._dropping_since = None

    def dropped(self) -> None:
        """The core's latest batch left no row."""
        if not self._is_endless:
            return
        state = self._core.state_dict()
        epoch = state["todo"][0][0] if state["todo"] else state["fresh"]
        if self._dropping_since is None:
            self._dropping_since = epoch
        # Neither that epoch nor this one is known to be empty.
        if epoch - self._dropping_since - 1 >= self._patience:
            raise aioshard.SpecError(
                "num_epochs=None would never give a batch: a whole epoch leaves this reader "
                "no row; check the predicate, the filters and the transform"
            )
