"""Matching `*`, `?`, `[…]` and `**` against paths, in time that no pattern can make explode."""

import fnmatch
import re
from collections.abc import Callable
from functools import lru_cache

from aioshard.specs.ignored import is_hidden, unwanted_endings

ANY_DEPTH = "**"

# With no bound on a set, a run of `[` would take quadratic time.
_WILDCARD = re.compile(r"[*?]|\[[^/][^]/]{0,255}+\]")


def has_wildcard(text: str) -> bool:
    return _WILDCARD.search(text) is not None


def literal_prefix(text: str) -> str:
    """All before the first wildcard."""
    match = _WILDCARD.search(text)
    return text[: match.start()] if match else text


@lru_cache(maxsize=1024)
def component_matcher(pattern: str, *, file: bool) -> Callable[[str], bool]:
    """A test of one name. Hidden and index files match only if the pattern spells them out."""
    if not has_wildcard(pattern):
        return lambda name: name == pattern
    # `translate` puts each `*` in an atomic group, so a failing match does not backtrack.
    matches = re.compile(fnmatch.translate(pattern.replace("[^", "[!"))).match
    wants_hidden = pattern.startswith((".", "_"))
    unwanted = unwanted_endings(pattern) if file else ()
    return lambda name: (
        matches(name) is not None
        and (wants_hidden or not is_hidden(name))
        and not name.endswith(unwanted)
    )


class Glob:
    """A test of whole relative paths. It tracks all ways to match `**` at once."""

    def __init__(self, pattern: str) -> None:
        *self._folders, last = pattern.split("/")
        if last == ANY_DEPTH:
            self._folders.append(last)
        self._file = component_matcher(last, file=True)
        self._verdicts: dict[str, bool] = {}

    def matches(self, path: str) -> bool:
        cut = path.rfind("/") + 1
        return self.enters(path[:cut]) and self._file(path[cut:])

    def enters(self, folder: str) -> bool:
        """Whether files directly in `folder`, which is empty or ends with a slash, can match."""
        if folder not in self._verdicts:
            self._verdicts[folder] = self._matches_folder(folder.split("/")[:-1])
        return self._verdicts[folder]

    def _matches_folder(self, names: list[str]) -> bool:
        # reached[n]: the components of the pattern so far can match exactly the first n names.
        reached = [True] + [False] * len(names)
        for pattern in self._folders:
            test = component_matcher(pattern, file=False)
            if pattern == ANY_DEPTH:
                for n, name in enumerate(names):
                    reached[n + 1] |= reached[n] and test(name)
            else:
                reached = [False, *(reached[n] and test(name) for n, name in enumerate(names))]
        return reached[-1]
