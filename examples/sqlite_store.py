"""A store of your own, in one SQLite file: python examples/sqlite_store.py DATABASE

SQLite's calls block the event loop briefly. A slower store would await them, or use a thread.
"""

import asyncio
import sqlite3
import sys
import uuid
from collections.abc import AsyncGenerator

import aioshard
from aioshard import Abilities, ChangedError, Directory, ExistsError, NotFoundError, Shard


class SqliteStore:
    """Each file is one row, so a write appears whole or not at all."""

    abilities = Abilities(writes=True)

    def __init__(self, path: str) -> None:
        # The sync API calls a source on its event loop's thread.
        self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        self._db.execute("CREATE TABLE IF NOT EXISTS files (url PRIMARY KEY, version, data)")

    async def scan(
        self, directory: str, /, *, prefix: str, recursive: bool
    ) -> AsyncGenerator[list[Shard | Directory], None]:
        query = "SELECT url, version, length(data) FROM files WHERE instr(url, ?) = 1"
        entries: set[Shard | Directory] = set()
        for url, version, size in self._db.execute(query, [directory + prefix]):
            folder, slash, _ = url.removeprefix(directory).partition("/")
            if slash and not recursive:
                entries.add(Directory(f"{directory}{folder}/"))
            else:
                entries.add(Shard(url, size=size, version=version))
        yield list(entries)

    async def stat(self, url: str, /) -> Shard:
        query = "SELECT version, length(data) FROM files WHERE url = ?"
        if (row := self._db.execute(query, [url]).fetchone()) is None:
            raise NotFoundError("no such file", url=url)
        return Shard(url, version=row[0], size=row[1])

    async def read(
        self, shard: Shard, start: int, stop: int | None, /
    ) -> AsyncGenerator[bytes, None]:
        found = await self.stat(shard.url)
        size = found.size or 0
        start, stop = min(start, size), size if stop is None else min(stop, size)
        query = "SELECT substr(data, ?, ?) FROM files WHERE url = ? AND version = ?"
        wanted = [start + 1, max(0, stop - start), shard.url, shard.version or found.version]
        if (row := self._db.execute(query, wanted).fetchone()) is None:
            raise ChangedError("the file was replaced", url=shard.url)
        yield row[0] or b""

    async def put(self, url: str, data: bytes, /, *, overwrite: bool) -> None:
        statement = f"{'REPLACE' if overwrite else 'INSERT'} INTO files VALUES (?, ?, ?)"
        try:
            self._db.execute(statement, [url, uuid.uuid4().hex, data])
        except sqlite3.IntegrityError:
            raise ExistsError("it exists already", url=url) from None

    async def delete(self, url: str, /) -> None:
        self._db.execute("DELETE FROM files WHERE url = ?", [url])

    async def aclose(self) -> None:
        self._db.close()


if __name__ == "__main__":
    spec, store = "sqlite://demo/squares@2.tsv", SqliteStore(sys.argv[1])
    with aioshard.sync.Client(sources={"sqlite": store}) as client:
        with client.create(spec, index=True, overwrite=True) as writer:
            writer.write_many([str(number), str(number**2)] for number in range(10))
        with client.open_indexed(spec, missing_index="error") as table:
            print(len(table), table[4])
    asyncio.run(store.aclose())
