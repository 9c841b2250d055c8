"""What the names in a folder suggest is wrong: several splits, or a missing shard."""

import re
from collections import defaultdict
from collections.abc import Sequence

_SPLIT = re.compile(r"(?<![a-z])(train(?:ing)?|test(?:ing)?|val(?:id(?:ation)?)?|dev)(?![a-z])")
_SPLIT_NAMES = {"tra": "train", "tes": "test", "val": "validation", "dev": "validation"}
_NUMBERED = re.compile(r"(.*[^0-9]|)([0-9]{1,9})-of-([0-9]{1,9})(?![0-9])[^/]*", re.DOTALL)
_NO_DIGITS = str.maketrans("123456789", "000000000")


def splits_in(names: Sequence[str]) -> list[str]:
    """The splits that these paths below a folder belong to, if there are several."""
    text = "\0".join(names).lower()
    if sum(start in text for start in _SPLIT_NAMES) < 2:
        return []
    found: set[str] = set()
    for name in set(text.translate(_NO_DIGITS).split("\0")):
        *folders, file = name.split("/")
        # In `test_corpus-train.txt`, the data set's own name comes first.
        words = [*filter(_SPLIT.fullmatch, folders)][:1] or _SPLIT.findall(file)[-1:]
        found.update(_SPLIT_NAMES[word[:3]] for word in words or _SPLIT.findall(name)[-1:])
    return sorted(found) if len(found) > 1 else []


def missing_shards(names: Sequence[str]) -> tuple[str, int] | None:
    """By names such as `a-00001-of-00003`: the first that is missing, and how many are."""
    sets: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name in names:
        if "-of-" in name and (match := _NUMBERED.fullmatch(name)):
            sets[match[1], match[3]].append(match[2])
    first, total = "", 0
    for (base, count), digits in sets.items():
        numbers = set(map(int, digits))
        if len(numbers) < int(count) >= max(numbers):
            total += int(count) - len(numbers)
            start = int(int(count) in numbers)  # Some writers count from 1.
            number = next(n for n in range(start, int(count) + 1) if n not in numbers)
            first = first or f"{base}{number:0{min(map(len, digits))}}-of-{count}"
    return (first, total) if total else None
