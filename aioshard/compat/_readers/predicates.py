"""Row filters. Any object with `get_fields` and `do_include` is one."""

import hashlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from aioshard.compat._readers.operands import Operands

Values = Mapping[str, Any]


class PredicateBase(ABC):
    _needs_rows = False
    """If true, a batch reader passes it one row at a time, and never a DataFrame."""

    @abstractmethod
    def get_fields(self) -> set[str]:
        """The names of the fields that `do_include` looks at."""

    @abstractmethod
    def do_include(self, values: Values) -> Any:
        """Whether to keep the row with these values."""


def checked(predicate: Any) -> Any:
    if not (hasattr(predicate, "get_fields") and hasattr(predicate, "do_include")):
        raise ValueError(f"a predicate needs get_fields and do_include, unlike {predicate!r}")
    return predicate


def needs_rows(predicate: Any) -> bool:
    return getattr(predicate, "_needs_rows", False)


class _OnOneField(PredicateBase):
    _needs_rows = True
    _field: str

    def get_fields(self) -> set[str]:
        return {self._field}


class in_set(_OnOneField):
    """Keeps the rows whose field has one of these values."""

    def __init__(self, inclusion_values: Iterable[Any], predicate_field: str) -> None:
        self._wanted, self._field = set(inclusion_values), predicate_field
        self._operands = Operands(predicate_field, self._wanted)

    def do_include(self, values: Values) -> bool:
        if (value := values[self._field]) is None:
            return None in self._wanted
        return any(each in wanted for each, wanted in self._operands.comparable_with(value))


class in_intersection(_OnOneField):
    """Keeps the rows whose array field holds at least one of these values."""

    def __init__(self, inclusion_values: Iterable[Any], _predicate_field: str) -> None:
        self._wanted, self._field = set(inclusion_values), _predicate_field

    def do_include(self, values: Values) -> bool:
        if (value := values[self._field]) is None:
            return False
        if not isinstance(value, Iterable):
            raise ValueError(f"in_intersection needs arrays, but {self._field!r} holds scalars")
        return not self._wanted.isdisjoint(np.ravel(value).tolist())


class in_pseudorandom_split(_OnOneField):
    """Keeps one of several parts of about these fractions, split by hash as in Petastorm."""

    def __init__(self, fraction_list: Sequence[float], subset_index: int, predicate_field: str):
        if not 0 <= subset_index < len(fraction_list):
            raise ValueError(f"subset_index must be from 0 to {len(fraction_list) - 1}")
        self._field = predicate_field
        self._low, self._high = (
            sum(fraction_list[:stop]) * (sys.maxsize - 1)
            for stop in (subset_index, subset_index + 1)
        )

    def do_include(self, values: Values) -> bool:
        if self._field not in values:
            raise ValueError(f"the values lack {self._field!r}, by which they are to be split")
        digest = hashlib.md5(str(values[self._field]).encode(), usedforsecurity=False).digest()
        return self._low <= int.from_bytes(digest) % sys.maxsize < self._high


class in_lambda(PredicateBase):
    """Keeps the rows that a function accepts. It gets the fields' values, then any `state_arg`."""

    def __init__(
        self, predicate_fields: list[str], predicate_func: Callable[..., Any], state_arg: Any = None
    ) -> None:
        if not isinstance(predicate_fields, list):
            raise ValueError(f"predicate_fields must be a list, not {predicate_fields!r}")
        self._fields, self._function = predicate_fields, predicate_func
        self._state = () if state_arg is None else (state_arg,)

    def get_fields(self) -> set[str]:
        return set(self._fields)

    def do_include(self, values: Values) -> Any:
        return self._function(*(values[name] for name in self._fields), *self._state)


class in_reduce(PredicateBase):
    """Combines predicates by a function, such as `all` or `any`, of the list of their answers."""

    def __init__(self, predicate_list: Iterable[Any], reduce_func: Callable[[list[Any]], Any]):
        self._parts, self._reduce = list(map(checked, predicate_list)), reduce_func
        self._needs_rows = any(map(needs_rows, self._parts))

    def get_fields(self) -> set[str]:
        return {name for part in self._parts for name in part.get_fields()}

    def do_include(self, values: Values) -> Any:
        return self._reduce([part.do_include(values) for part in self._parts])


class in_negate(in_reduce):
    """Keeps the rows that a predicate leaves out."""

    def __init__(self, predicate: Any) -> None:
        super().__init__([predicate], _opposite)


def _opposite(answers: list[Any]) -> Any:
    return np.logical_not(answers[0]) if np.ndim(answers[0]) else not answers[0]
