"""Line lists and classes, which choose a table's rows."""

import json
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Sequence

from aioshard.errors import CorruptError, SpecError
from aioshard.formats.numbers import number_rows, plain_text

Boundaries = list[tuple[int, int]]
Classes = dict[str, range]


def parse_line_list(data: bytes, url: str, count: int, *, one_shard: bool) -> "array[int]":
    """Row numbers in the file's order. A second column, such as a box's number, is ignored."""
    width = len(plain_text(data).lstrip().partition(b"\n")[0].partition(b"\r")[0].split()) or 1
    if width > 1 and not one_shard:
        raise SpecError(
            "with several shards, a line list must be one column of row numbers through them all",
            url=url,
        )
    rows = array("Q")
    try:
        for numbers in number_rows(data, width):
            chosen = numbers[::width]
            if outside := [row for row in chosen if not 0 <= row < count]:
                raise ValueError(f"it names row {outside[0]}, and there are {count:,} rows")
            rows.extend(chosen)
    except ValueError as problem:
        raise CorruptError(
            f"the line list is wrong: {problem}; mend it, or pass linelist=None", url=url
        ) from None
    return rows


def parse_classes(data: bytes, url: str, count: int) -> Classes:
    try:
        spans = json.loads(data)
        classes = {name: range(first, last + 1) for name, (first, last) in spans.items()}
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise CorruptError(
            "this is not a JSON object of class names with their [first, last] rows", url=url
        ) from None
    for name, rows in classes.items():
        if not 0 <= rows.start <= rows.stop <= count:
            raise CorruptError(f"the class {name!r} lies outside the {count:,} rows", url=url)
    return classes


def check_classes(wanted: Collection[str], found: Sequence[Classes]) -> None:
    names = dict.fromkeys(name for classes in found for name in classes)
    if unknown := sorted(name for name in wanted if name not in names):
        some = ", ".join(map(repr, list(names)[:20])) + (", …" if len(names) > 20 else "")
        raise SpecError(f"there is no class {unknown[0]!r}; the classes are {some}")


def by_class(
    classes: Classes, wanted: Collection[str] | None, listed: Sequence[int] | None
) -> tuple["array[int]", Boundaries]:
    """The rows, class by class, and each class's bounds among them. `listed` only filters."""
    allowed = None if listed is None else sorted(set(listed))
    rows, boundaries = array("Q"), []
    for name, span in classes.items():
        first = len(rows)
        if wanted is None or name in wanted:
            if allowed is None:
                rows.extend(span)
            else:
                low, high = bisect_left(allowed, span.start), bisect_right(allowed, span.stop - 1)
                rows.extend(allowed[low:high])
        boundaries.append((first, len(rows)))
    return rows, boundaries
