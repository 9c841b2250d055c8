"""Several patterns in one string, joined by `,` or `::`."""

import re

from aioshard.urls import split_query

_SCHEME = "[A-Za-z][A-Za-z0-9+.-]{1,31}://"
_BEFORE_URL = re.compile(rf"(?:,|::)(?={_SCHEME})")
_TOKEN = re.compile(
    r"""  ://[^/:@,]*:[^/]*@    # a password, and
        | \[[^][/{}]*\]         # a set of characters or an IPv6 host: these hide what they hold
        | [{},?] | ::""",
    re.VERBOSE,
)


def split_list(text: str, *, only_before_urls: bool = False) -> list[str]:
    """Cut at separators outside braces and brackets. Only another URL ends a query."""
    if "," not in text and "::" not in text:
        return [text]
    cuts: list[tuple[int, int]] = []
    opened: list[int] = []  # How many cuts came before each open brace.
    position = 0
    while token := _TOKEN.search(text, position):
        position = token.end()
        if token[0] == "{":
            opened.append(len(cuts))
        elif token[0] == "}" and opened:
            del cuts[opened.pop() :]
        elif token[0] in (",", "::"):
            cuts.append(token.span())
        elif token[0] == "?":
            position = _after_query(text, cuts[-1][1] if cuts else 0, position)
    if only_before_urls:
        cuts = [cut for cut in cuts if _BEFORE_URL.match(text, cut[0])]
    starts = [0, *(end for _, end in cuts)]
    stops = [*(start for start, _ in cuts), len(text)]
    return [text[start:stop] for start, stop in zip(starts, stops, strict=True)]


def _after_query(text: str, start: int, position: int) -> int:
    """Where to go on after the `?` before `position`, in the item that begins at `start`."""
    following = _BEFORE_URL.search(text, position)
    stop = following.start() if following else len(text)
    address, query = split_query(text[start:stop])
    return stop if query and start + len(address) == position - 1 else position
