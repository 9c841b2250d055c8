"""A spec's shards, by listing.

`entry` takes a spec apart into strings, shards and manifests. `strings` decides whether a string is
a name as written or a pattern, and `expansion` turns a pattern into literal `names` and
`wildcards`. Both of those ask the store through `listing`.
"""

from aioshard.resolve.entry import Listed, Resolved, check_spec, resolve, resolve_spec

__all__ = ["Listed", "Resolved", "check_spec", "resolve", "resolve_spec"]
