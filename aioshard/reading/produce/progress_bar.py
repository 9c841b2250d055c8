"""The bar that `progress=True` draws on standard error."""

import asyncio
from collections.abc import Callable

_REDRAW_SECONDS = 0.1


async def show_progress(total: int | None, consumed: Callable[[], int]) -> None:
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
