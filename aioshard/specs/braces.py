"""Braces as a shell reads them: `{a,b}`, `{000..127}`, `{0..6..3}`, `{a..c}`.

A pattern is parsed into a tree first, so its names can be counted before any is made.
"""

import itertools
import math
import re
import string
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from aioshard.errors import SpecError

# Far beyond any real pattern, and far within Python's limit on recursion.
_MAX_DEPTH = 32

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_NUMBER = "-?[0-9]{1,100}"
_RANGE = re.compile(rf"(?:({_NUMBER})\.\.({_NUMBER})|([A-Za-z])\.\.([A-Za-z]))(?:\.\.({_NUMBER}))?")


@dataclass(frozen=True, slots=True)
class _Range:
    values: range
    count: int  # `len(values)` overflows for the ranges that most need refusing.
    width: int | None  # None stands for letters.

    @property
    def longest(self) -> int:
        if self.width is None:
            return 1
        return max(self.width, len(str(self.values[0])), len(str(self.values[-1])))

    def __iter__(self) -> Iterator[str]:
        if self.width is None:
            return (_LETTERS[value] for value in self.values)
        return (str(value).zfill(self.width) for value in self.values)


class _Choice:
    def __init__(self, options: list["Braces"]) -> None:
        self._options = options
        self.count: int = sum(option.count for option in options)
        self.longest: int = max(option.longest for option in options)

    def __iter__(self) -> Iterator[str]:
        return itertools.chain.from_iterable(self._options)


_Part = str | _Range | _Choice


class Braces:
    """The `count` names of a pattern, of up to `longest` characters. The last varies fastest."""

    def __init__(self, parts: list[_Part]) -> None:
        self._parts = parts
        self.count: int = math.prod(part.count for part in parts if not isinstance(part, str))
        self.longest: int = sum(len(p) if isinstance(p, str) else p.longest for p in parts)

    def __iter__(self) -> Iterator[str]:
        pools: list[Iterable[str]] = [[p] if isinstance(p, str) else p for p in self._parts]
        return map("".join, itertools.product(*pools))


def parse_braces(pattern: str) -> Braces:
    # One entry for each open brace, holding its comma-separated options so far.
    groups: list[list[list[_Part]]] = [[[]]]
    for token in filter(None, re.split(r"([{},])", pattern)):
        if token == "{":
            if len(groups) > _MAX_DEPTH:
                raise SpecError(f"braces nest more than {_MAX_DEPTH} deep", url=pattern)
            groups.append([[]])
        elif token == "}":
            if len(groups) == 1:
                raise SpecError("a '}' has no '{' before it", url=pattern)
            closed = _close(groups.pop())
            groups[-1][-1] += closed
        elif token == "," and len(groups) > 1:
            groups[-1].append([])
        else:
            groups[-1][-1].append(token)
    if len(groups) > 1:
        raise SpecError("a '{' is never closed", url=pattern)
    return Braces(groups[0][0])


def _close(options: list[list[_Part]]) -> list[_Part]:
    match options:
        case [[str(text)]] if ends := _RANGE.fullmatch(text):
            return [_range(ends)]
        case [parts]:
            return ["{", *parts, "}"]
        case _:
            return [_Choice([Braces(parts) for parts in options])]


def _range(ends: re.Match[str]) -> _Range:
    if ends[1]:
        first, last = int(ends[1]), int(ends[2])
        padded = any(re.match("-?0.", end) for end in ends.group(1, 2))
        width = max(len(ends[1]), len(ends[2])) if padded else 0
    else:
        first, last, width = _LETTERS.index(ends[3]), _LETTERS.index(ends[4]), None
    step = abs(int(ends[5] or 1)) or 1
    direction = 1 if first <= last else -1
    values = range(first, last + direction, step * direction)
    return _Range(values, abs(last - first) // step + 1, width)
