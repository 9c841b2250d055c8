"""Listing a folder level by level, so that partition folders which are not wanted stay unlisted."""

from collections.abc import Collection
from typing import Protocol
from urllib.parse import unquote


class Pruner(Protocol):
    @property
    def keys(self) -> Collection[str]:
        """The keys by which it may turn a `key=value` folder down."""

    async def folders_to_list(self, top: str, folders: list[str]) -> list[str]: ...


def may_prune_below(pruner: Pruner, top: str, folder: str) -> bool:
    """Whether `folder` is a partition, whose own folders may have a key that is still to come."""
    pairs = [name.partition("=") for name in folder[len(top) : -1].split("/")]
    keys = {unquote(key) for key, sign, _ in pairs if sign}
    return len(keys) == len(pairs) and not keys.issuperset(pruner.keys)
