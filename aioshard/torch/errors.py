"""Passes an aioshard error from a loader's worker to the main process with its attributes.

The loader sends only an error's class and the text of its traceback, and raises `cls(text)` on the
other side, which would lose `url` and `offset`. So a worker raises an error of a subclass made for
that one error, and the subclass unpickles as a function that gives the original.
"""

import copyreg
from collections.abc import Callable
from typing import Any

from aioshard.errors import AioshardError
from aioshard.torch.ranks import in_worker


class _Subclass(type):
    error: AioshardError


def _unpickle(error: AioshardError) -> Callable[[str], AioshardError]:
    def restore(traceback: str) -> AioshardError:
        error.add_note(traceback)
        return error

    restore.__name__ = type(error).__name__
    return restore


copyreg.pickle(_Subclass, lambda cls: (_unpickle, (cls.error,)))  # type: ignore[arg-type,return-value]


class _ForwardErrors:
    """A context manager that, in a worker, raises an aioshard error again as such a subclass."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if not isinstance(error, AioshardError) or isinstance(kind, _Subclass) or not in_worker():
            return
        members = {"error": error, "__module__": kind.__module__, "__reduce__": error.__reduce__}
        cls: Any = _Subclass(kind.__name__, (kind,), members)
        forwarded = cls.__new__(cls)
        forwarded.args = error.args
        forwarded.__dict__.update(error.__dict__)
        raise forwarded.with_traceback(traceback) from error.__cause__


FORWARD_ERRORS = _ForwardErrors()
