"""The parameters that commands share."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from aioshard import Cache, ClientOptions
from aioshard.reading.options import check_workers

MAX_RECORD = "256MiB"

Specs = Annotated[
    list[str],
    typer.Argument(
        metavar="SPEC",
        help="Files, folders, URLs or patterns. Quote patterns; - is standard input.",
        show_default=False,
    ),
]
Format = Annotated[
    str, typer.Option("--format", help="The record format, such as text, jsonl or tsv.")
]
FormatOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--format-option",
        metavar="KEY=VALUE",
        help="An option of the format, such as encoding=cp1252 or header=false. May be repeated.",
    ),
]
MaxRecord = Annotated[
    str, typer.Option("--max-record", metavar="SIZE", help="The longest record to accept.")
]
OnError = Annotated[
    str, typer.Option("--on-error", metavar="raise|skip", help="What a corrupt record does.")
]
Workers = Annotated[
    str, typer.Option("--workers", metavar="N|auto", help="How many processes decode records.")
]
Compression = Annotated[
    str, typer.Option("--compression", help="The compression, such as gzip, zstd or none.")
]
Storage = Annotated[
    list[str] | None,
    typer.Option(
        "--option",
        "-o",
        metavar="KEY=VALUE",
        help="A storage option, such as anon=true or endpoint_url=URL. May be repeated.",
    ),
]
CacheFolder = Annotated[
    str | None, typer.Option("--cache", metavar="FOLDER", help="Keep fetched blocks here.")
]
CacheSize = Annotated[
    str | None,
    typer.Option("--cache-size", metavar="SIZE", help="The cache's limit; by default 10GiB."),
]
Shuffle = Annotated[bool, typer.Option("--shuffle", help="Shuffle the records.")]
Seed = Annotated[int, typer.Option("--seed", help="Chooses the shuffled order.")]
Rank = Annotated[int, typer.Option("--rank", min=0, help="Whose share to read, from 0.")]
WorldSize = Annotated[int, typer.Option("--world-size", min=1, help="How many shares there are.")]


def client_options(
    pairs: list[str] | None, cache: str | None, cache_size: str | None
) -> ClientOptions:
    options = ClientOptions(storage_options=storage_options(pairs))
    if cache is not None:
        options["cache"] = cache if cache_size is None else Cache(cache, max_size=cache_size)
    elif cache_size is not None:
        raise typer.BadParameter("it needs --cache.", param_hint="--cache-size")
    return options


def worker_options(workers: str, transform: Callable[[Any], Any] | None = None) -> dict[str, Any]:
    """Arguments of `open`. Decoding holds the GIL, so only processes make it faster.

    Sending a record back costs as much as decoding it, so by default `None` takes its place.
    """
    if workers != "auto" and not (workers.isdecimal() and int(workers) > 0):
        raise typer.BadParameter("it must be auto or at least 1.", param_hint="--workers")
    count = check_workers(workers if workers == "auto" else int(workers))
    if count == 1:
        return {"transform": transform}
    return {"workers": count, "pool": "process", "transform": transform or _discard}


def _discard(record: object) -> None:
    return None


def storage_options(pairs: list[str] | None) -> dict[str, Any]:
    """Parse `KEY=VALUE` pairs. Values stay text, since a password may well be `true`."""
    options: dict[str, Any] = {}
    for pair in pairs or ():
        key, _, value = pair.partition("=")
        *tables, name = key.split(".")
        # A lone base64 secret also holds an `=`, so no message repeats the argument.
        if not (name and value.strip("=")):
            raise typer.BadParameter("it must be KEY=VALUE.", param_hint="--option")
        table = options
        for each in tables:
            table = table.setdefault(each, {})
            if not isinstance(table, dict):
                raise typer.BadParameter("one key has a value and parts.", param_hint="--option")
        table[name] = value
    return options
