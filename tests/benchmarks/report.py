"""The table of results."""

import rich.box
from rich.console import Console
from rich.table import Column, Table

from tests.benchmarks.race import OURS

NUMBERS = ("Time s", "MB/s", "CPU s", "Peak MB", "Requests", "Store CPU s", "Speed")


def report(outcomes):
    numbers = (Column(title, justify="right") for title in NUMBERS)
    table = Table("Job", "Reader", *numbers, "Target", "Verdict", box=rich.box.MARKDOWN)
    for outcome in outcomes:
        job = outcome.job
        size = None if job.picks else outcome.size
        targets = [words for words, _ in outcome.targets()]
        verdict = f"{outcome.ratio:.2f}×", ", ".join(targets), "met" if outcome.met else "MISSED"
        table.add_row(job.name, OURS.label(job), *cells(outcome.ours, size), *verdict)
        table.add_row("", outcome.peer_side.label(job), *cells(outcome.peer, size))
    Console(width=180).print(table)


def cells(figures, size):
    return (
        f"{figures.seconds:.3f}",
        f"{size / figures.seconds / 1e6:,.0f}" if size else "",
        f"{figures.cpu_seconds:.2f}",
        f"{figures.megabytes:,.0f}",
        f"{figures.requests:,.0f}",
        f"{figures.store_cpu_seconds:.2f}",
    )


def report_rows(rows):
    """Print what was measured against its target, and tell whether any target was missed."""
    table = Table("What", "Measured", "Target", "Verdict", box=rich.box.MARKDOWN)
    for *cells, met in rows:
        table.add_row(*cells, {True: "met", False: "MISSED", None: ""}[met])
    Console(width=160).print(table)
    return any(met is False for *_, met in rows)
