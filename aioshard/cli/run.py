"""Runs a command, and turns any failure into one line and an exit status."""

import re
import sys
import warnings
from typing import NoReturn

import typer

from aioshard import AioshardError
from aioshard.cli.commands import app
from aioshard.urls import redact

_INTERRUPTED = 130


def main() -> NoReturn:
    warnings.showwarning = lambda message, *_, **__: _print_error(f"warning: {message}")
    try:
        command = typer.main.get_command(app)
        status = command.main(sys.argv[1:], prog_name="aioshard", standalone_mode=False)
    except KeyboardInterrupt:
        status = _INTERRUPTED
    except Exception as error:
        _print_error(_describe(error))
        sys.exit(getattr(error, "exit_code", 1))
    if status == _INTERRUPTED:
        _print_error("interrupted")
    sys.exit(status)


def _describe(error: Exception) -> str:
    if isinstance(error, AioshardError):
        return str(error)
    # The class of a usage error is private to typer, and differs between its releases.
    if hasattr(error, "format_message"):
        text = f"{error.format_message()} See 'aioshard --help'."
    elif isinstance(error, OSError | ValueError | IndexError):
        text = str(error)
    else:
        text = f"{type(error).__name__}: {error}"
    # Other libraries' messages repeat what was typed, which may be a signed URL.
    return re.sub(r"\w+://[^\s']+", lambda url: redact(url[0]), text)


def _print_error(message: str) -> None:
    typer.echo(f"aioshard: {' '.join(message.splitlines())}", err=True)
