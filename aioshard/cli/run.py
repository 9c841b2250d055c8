"""Running a command, so that whatever goes wrong is one line and a status."""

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
    warnings.showwarning = lambda message, *_, **__: _complain(f"warning: {message}")
    try:
        command = typer.main.get_command(app)
        status = command.main(sys.argv[1:], prog_name="aioshard", standalone_mode=False)
    except KeyboardInterrupt:
        status = _INTERRUPTED
    except Exception as error:
        _complain(_describe(error))
        sys.exit(getattr(error, "exit_code", 1))
    if status == _INTERRUPTED:
        _complain("interrupted")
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
    # Others' messages repeat what was typed, which may be a signed URL.
    return re.sub(r"\w+://[^\s']+", lambda url: redact(url[0]), text)


def _complain(message: str) -> None:
    typer.echo(f"aioshard: {' '.join(message.splitlines())}", err=True)
