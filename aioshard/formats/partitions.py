"""Hive's partition folders, such as `day=3/`, as columns."""

import re
from collections.abc import Collection, Iterable
from typing import Literal
from urllib.parse import unquote

from aioshard.shard import Shard
from aioshard.urls import is_web, redact, split_query

PartitionsOption = bool | Literal["auto"]

_NULL = "__HIVE_DEFAULT_PARTITION__"
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,18}")


class Partitions:
    """The partition columns of a reader's shards. `types` has `int` or `str` for each.

    With "auto", they are the keys in `named`, wherever they are in the path, and with `by_default`
    also all keys below the folder that was opened.
    """

    def __init__(
        self,
        shards: Iterable[Shard],
        option: PartitionsOption,
        named: Collection[str],
        by_default: bool,
    ) -> None:
        self._option, self._named, self._by_default = option, named, by_default
        texts: dict[str, set[str | None]] = {}
        if option is True or (option and (named or by_default)):
            folders = {
                (shard.url.rpartition("/")[0], shard.name.rpartition("/")[0]): shard
                for shard in shards
                if "=" in shard.url or "=" in shard.name or "%" in shard.url
            }
            for shard in folders.values():
                for key, text in self.texts(shard).items():
                    texts.setdefault(key, set()).add(text)
        self.types = {key: _type_of(found) for key, found in texts.items()}

    def texts(self, shard: Shard) -> dict[str, str | None]:
        """The values that this shard's folders give, as text."""
        below = _pairs(shard.name)
        return {
            key: text
            for key, text in (_pairs(_path(shard.url)) | below).items()
            if self._option is True
            or (self._option and (key in self._named or (self._by_default and key in below)))
        }

    def values(self, shard: Shard) -> dict[str, object]:
        """The shard's value for every partition column. It is `None` without such a folder."""
        texts = self.texts(shard) if self.types else {}
        return {
            key: None if (text := texts.get(key)) is None else kind(text)
            for key, kind in self.types.items()
        }


def _path(url: str) -> str:
    address = redact(split_query(url)[0])  # A password may hold a `=`.
    return unquote(address) if is_web(address) else address


def _pairs(path: str) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in path.split("/")[:-1])
    return {
        unquote(key): None if value == _NULL else unquote(value)
        for key, sign, value in pairs
        if key and sign
    }


def _type_of(values: set[str | None]) -> type:
    """`int` if all are whole numbers, and no two are the same number, as `01` and `1` are."""
    texts = [text for text in values if text is not None]
    numbers = {int(text) for text in texts if _WHOLE_NUMBER.fullmatch(text)}
    return int if len(numbers) == len(texts) else str
