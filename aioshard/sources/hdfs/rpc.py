"""What the two `hdfs://` sources share. Each speaks RPC through a child process."""

from abc import abstractmethod
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from functools import partial
from typing import Any

from aioshard.errors import AccessError, SpecError
from aioshard.runtime.threads import Threads
from aioshard.shard import Directory, Shard
from aioshard.sources.hdfs.base import HdfsSource
from aioshard.sources.hdfs.identity import Identity
from aioshard.sources.hdfs.names import Place, is_hidden, locate
from aioshard.sources.shared import IssuedToken, Shared

_FOLDERS_AT_ONCE = 200


class RpcSource(HdfsSource):
    def __init__(self, options: Mapping[str, Any], threads: Threads) -> None:
        super().__init__(options, threads)
        self._identity = Identity(options)
        self._environments: dict[tuple[str, IssuedToken | None], Shared[dict[str, str]]] = {}

    @abstractmethod
    def _list(
        self, folders: list[str], prefix: str
    ) -> AsyncGenerator[list[Shard | Directory], None]:
        """What is directly in these folders, and starts with `prefix`."""

    async def scan(
        self, directory: str, /, *, prefix: str, recursive: bool
    ) -> AsyncGenerator[list[Shard | Directory], None]:
        inner, slash, prefix = prefix.rpartition("/")
        top = directory + inner + slash
        plain, hidden = [top], list[str]()
        while plain or hidden:
            batch = plain[-_FOLDERS_AT_ONCE:] or [hidden.pop()]
            del plain[-_FOLDERS_AT_ONCE:]
            try:
                async with aclosing(self._list(batch, prefix)) as pages:
                    async for page in pages:
                        for each in page if recursive else ():
                            if isinstance(each, Directory):
                                (hidden if is_hidden(each.url, top) else plain).append(each.url)
                        yield [each for each in page if not recursive or isinstance(each, Shard)]
            except AccessError:
                if not is_hidden(batch[0], top):
                    raise
            prefix = ""

    async def aclose(self) -> None:
        await super().aclose()
        self._identity.close()

    def _locate(self, url: str) -> Place:
        if (place := locate(url)).query:
            raise SpecError("give the token as the storage option token", url=url)
        return place

    async def _environment(self, authority: str, issued: IssuedToken | None) -> dict[str, str]:
        if (key := (authority, issued)) not in self._environments:
            token = issued.text if issued else None
            make = partial(self._threads.run, self._identity.environment, authority, token)
            self._environments[key] = Shared(make, self._tasks)
        return await self._environments[key].get()
