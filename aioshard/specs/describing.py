"""Specs as a `repr` shows them: short, and without passwords or queries."""

import os
import re
from collections.abc import Sequence

from aioshard.shard import Shard
from aioshard.specs.manifest import Manifest, Spec
from aioshard.urls import redact, split_query

_MOST_ITEMS = 2
_MOST_CHARACTERS = 100  # Of one item.
_BEFORE_WEB_URL = re.compile("(?=https?://)", re.IGNORECASE)


def describe_spec(spec: Spec) -> str:
    """A spec in one line, such as `['a.txt', 'b.txt', ... 998 more]`. It consumes no iterator."""
    if isinstance(spec, str | os.PathLike):
        return _describe_text(os.fsdecode(spec))
    if isinstance(spec, Shard):
        return _describe_text(spec.url)
    if isinstance(spec, Manifest):
        return f"Manifest({_describe_text(spec.url)})"
    if not isinstance(spec, Sequence):
        return f"<{type(spec).__name__}>"
    rest = [f"... {len(spec) - _MOST_ITEMS:,} more"] if len(spec) > _MOST_ITEMS else []
    return f"[{', '.join([*map(describe_spec, spec[:_MOST_ITEMS]), *rest])}]"


def _describe_text(text: str) -> str:
    # One string may list several URLs, and `redact` knows a web URL only by how the text starts.
    first, *others = _BEFORE_WEB_URL.split(text, maxsplit=1)
    text = redact(first) + ("" if split_query(first)[1] else "".join(map(redact, others)))
    half = _MOST_CHARACTERS // 2
    return repr(text if len(text) <= _MOST_CHARACTERS else f"{text[:half]}...{text[-half:]}")
