"""Reading the same bytes in chunks of several sizes."""

from typing import NamedTuple

import aioshard
from tests.support import Memory


class Outcome(NamedTuple):
    records: list
    offsets: list[int]
    error: aioshard.AioshardError | None

    def fails(self, kind, offset, words=""):
        return type(self.error) is kind and self.error.offset == offset and words in str(self.error)


async def outcome(name, data, chunks=(1 << 30, 1, 7, 600), **options):
    """The records with their offsets, and the error. They must be the same for all chunk sizes."""
    results = []
    for chunk in chunks:
        found, error = [], None
        options |= Memory({name: data}, chunk).options
        try:
            async with aioshard.open(f"mem://{name}", positions=True, **options) as reader:
                async for position, record in reader:
                    found.append((position.offset, record))
        except aioshard.AioshardError as raised:
            error = raised
            assert error.url == f"mem://{name}"
        results.append((found, repr(error)))
    assert all(each == results[0] for each in results)
    return Outcome([record for _, record in found], [offset for offset, _ in found], error)
