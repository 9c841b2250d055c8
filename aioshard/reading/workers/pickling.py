"""Pickling with cloudpickle that leaves a process's own classes as they are.

A class from `__main__` travels by value. When it comes back, cloudpickle overwrites the original's
attributes with the copy's, so that its methods would no longer see the program's globals.
"""

import io
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import cloudpickle

_complete: weakref.WeakSet[type] = weakref.WeakSet()  # Classes that have their attributes here.


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        reduced = super().reducer_override(value)
        # The sixth item of a reduction is the function that sets the state.
        if isinstance(value, type) and isinstance(reduced, tuple) and len(reduced) == 6:
            _complete.add(value)
            return *reduced[:5], partial(_set_once, reduced[5])
        return reduced


def dumps(value: object) -> bytes:
    Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def _set_once(set_state: Callable[[type, Any], object], kind: type, state: Any) -> None:
    if kind not in _complete:
        set_state(kind, state)
        _complete.add(kind)
