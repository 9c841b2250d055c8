"""A splitter of your own: python examples/paragraphs.py SPEC"""

import sys
from collections.abc import AsyncGenerator, AsyncIterator

import aioshard


class Paragraphs:
    """Records end at a blank line."""

    async def split(
        self, chunks: AsyncIterator[bytes], context: aioshard.SplitContext
    ) -> AsyncGenerator[list[bytes], None]:
        rest = b""
        async for chunk in chunks:
            *whole, rest = (rest + chunk).split(b"\n\n")
            yield whole
            if len(rest) > context.max_record:
                raise aioshard.LimitError("a paragraph is too long", url=context.shard.url)
        yield [rest] if rest else []

    def decode(self, frames: list[bytes]) -> list[str]:
        return [frame.decode() for frame in frames]


if __name__ == "__main__":
    print(*map(repr, aioshard.sync.open(sys.argv[1], format=Paragraphs())), sep="\n")
