"""A third party's splitter, made to give blocks of frames as the built-in formats do."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from itertools import accumulate
from typing import Any

from aioshard.formats.base import Decode, Format, Frames, unchanged
from aioshard.protocols import AsyncSplitter, SplitContext
from aioshard.reading.produce.decompressing import Chunks

_OBJECT_WEIGHT = 8
_DEEPEST = 4


def built_in(splitter: AsyncSplitter[Any]) -> Format[Any] | None:
    """The splitter as a built-in format, unless it is none or changes what one does."""
    if isinstance(splitter, Format) and type(splitter).split is Format.split:
        return None if hasattr(splitter, "decode") else splitter
    return None


class Foreign:
    """Its frames have no offsets. For filling windows, their weights added up stand in."""

    def __init__(self, splitter: AsyncSplitter[Any], *, weighs: bool) -> None:
        self._splitter = splitter
        self._weighs = weighs
        self._decode: Decode = self._checked_decode if hasattr(splitter, "decode") else unchanged

    async def frames(
        self, head: bytes, chunks: Chunks, context: SplitContext
    ) -> AsyncGenerator[Frames, None]:
        unclaimed = end = 0

        async def counted() -> AsyncGenerator[bytes, None]:
            nonlocal unclaimed
            chunk = head
            while chunk:
                unclaimed += len(chunk)
                yield chunk
                chunk = await chunks.read()

        async with (
            aclosing(counted()) as source,
            aclosing(self._splitter.split(source, context)) as lists,
        ):
            async for items in lists:
                if not isinstance(items, list | tuple):
                    raise TypeError(
                        f"{type(self._splitter).__name__}.split must yield lists of records, "
                        f"not {type(items).__name__}"
                    )
                weights = map(_weight, items) if self._weighs else [1] * len(items)
                *starts, end = accumulate(weights, initial=end)
                block = Frames(list(items), starts, end, self._decode)
                block.size, unclaimed = max(unclaimed, _OBJECT_WEIGHT * len(items)), 0
                yield block

    def _checked_decode(self, frames: list[Any]) -> list[Any]:
        records = list(self._splitter.decode(list(frames)))  # type: ignore[attr-defined]
        if len(records) != len(frames):
            raise TypeError(
                f"{type(self._splitter).__name__}.decode must give one record for each frame"
            )
        return records


def _weight(item: object, depth: int = 0) -> int:
    """Roughly the item's bytes, from its value alone, since windows must be the same everywhere."""
    if isinstance(item, bytes | str | bytearray):
        return len(item)
    if isinstance(item, Mapping | list | tuple) and depth < _DEEPEST:
        parts = item.values() if isinstance(item, Mapping) else item
        return sum(_OBJECT_WEIGHT + _weight(part, depth + 1) for part in parts)
    return getattr(item, "nbytes", _OBJECT_WEIGHT)
