"""The `aioshard` command: `commands` says what it does, `options` what it takes."""

from aioshard.cli.run import main

__all__ = ["main"]
