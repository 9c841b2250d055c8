"""The bar that `progress=True` draws on standard error."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from aioshard.fetch.readahead import ReadAhead
from aioshard.reading.producer import Context
from aioshard.shard import Shard

_REDRAW_SECONDS = 0.1


def show_progress(context: Context, shards: Sequence[Shard], ahead: ReadAhead[Any]) -> None:
    """Start drawing the bar, if the options ask for it."""
    if context.settings.progress:
        order, sizes, total = context.settings.order, [shard.size for shard in shards], None
        if order.epochs and order.world_size == 1 and not context.saved and None not in sizes:
            total = order.epochs * sum(filter(None, sizes))
        context.tasks.spawn(_draw(total, lambda: ahead.consumed))


async def _draw(total: int | None, consumed: Callable[[], int]) -> None:
    """Runs until it is cancelled."""
    from rich import console, progress

    bar = progress.Progress(
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True),
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task = bar.add_task("", total=total)
    with bar:
        try:
            while True:
                bar.update(task, completed=consumed(), refresh=True)
                await asyncio.sleep(_REDRAW_SECONDS)
        finally:
            bar.update(task, completed=consumed())
