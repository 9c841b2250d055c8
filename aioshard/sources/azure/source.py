"""The Azure source."""

from collections.abc import AsyncGenerator, Iterable, Mapping
from typing import Any

from aioshard.errors import AccessError, AioshardError, NotFoundError, not_a_target
from aioshard.protocols import Abilities
from aioshard.runtime.tasks import Tasks
from aioshard.runtime.threads import Threads
from aioshard.shard import Directory, Shard
from aioshard.sources.azure import uploads
from aioshard.sources.azure.account import Account, Call, code_of, failure
from aioshard.sources.azure.listing import parse_page
from aioshard.sources.azure.names import Place, for_url, from_url, locate, opens_container
from aioshard.sources.azure.settings import settings_for
from aioshard.sources.paging import MAX_PAGE, PagedSource
from aioshard.sources.transport.client import Transport
from aioshard.sources.transport.ranges import ANSWERS, read_range
from aioshard.sources.transport.replies import Reply, malformed, read_all
from aioshard.urls import is_web


class AzureSource(PagedSource):
    abilities = Abilities(pages=True, signed_listing=True, writes=True, uploads=True)
    can_list_with = staticmethod(opens_container)

    def __init__(self, options: Mapping[str, Any], threads: Threads) -> None:
        self._options = options
        self._threads = threads
        self._tasks = Tasks()
        self._transport = Transport(options.get("verify", True), threads)
        self._accounts: dict[str, Account] = {}

    async def list_page(
        self, directory: str, /, *, prefix: str, recursive: bool, token: str | None
    ) -> tuple[Iterable[Shard | Directory], str | None]:
        """A SAS may follow the directory's slash. The entries come without it."""
        place, web = locate(directory), is_web(directory)
        start = place.blob + (from_url(prefix) if web else prefix)
        written = directory.removesuffix(place.query) + prefix
        query = {"restype": "container", "comp": "list", "include": "metadata"}
        more = {"prefix": start, "delimiter": "" if recursive else "/", "marker": token}
        query |= {name: value for name, value in more.items() if value}
        reply = await self._send(Call("GET", place._replace(blob=""), query=query), 200, 404)
        body = await read_all(reply, MAX_PAGE)
        if reply.status == 404:
            if code_of(reply) == "ResourceNotFound":  # Its blobs may be public all the same.
                raise AccessError("the container cannot be listed anonymously", url=directory)
            raise failure(reply, directory)

        def url_of(name: str) -> str:
            rest = name[len(start) :]
            return written + (for_url(rest) if web else rest)

        try:
            page, following = await self._threads.run(parse_page, body, url_of)
        except ValueError as what:
            raise malformed(str(what), directory) from None
        return (entry for entry in page if not recursive or isinstance(entry, Shard)), following

    async def stat(self, url: str, /) -> Shard | Directory:
        place = locate(url)
        if not _is_folder(place):
            reply = await self._send(Call("HEAD", place), 200)
            reply.close()
            headers = reply.headers
            if not (size := headers.get("content-length", "")).isdecimal():
                raise malformed("a blob's properties without its size", url)
            marked = headers.get("x-ms-meta-hdi_isfolder", "").lower() == "true" and size == "0"
            if not (marked or headers.get("x-ms-resource-type") == "directory"):
                return Shard(url, size=int(size), version=headers.get("etag"))
        return Directory(url.removesuffix(place.query).removesuffix("/") + "/" + place.query)

    def read(self, shard: Shard, start: int, stop: int | None, /) -> AsyncGenerator[bytes, None]:
        return read_range(self._get, shard, start, stop)

    async def put(self, url: str, data: bytes, /, *, overwrite: bool) -> None:
        call = Call("PUT", _target(url), {"x-ms-blob-type": "BlockBlob"}, body=data)
        await uploads.put(self._account(call.place), self._threads, call, overwrite=overwrite)

    async def begin_upload(self, url: str, /) -> uploads.BlockUpload:
        place = _target(url)
        return uploads.BlockUpload(self._account(place), self._threads, place)

    async def delete(self, url: str, /) -> None:
        (await self._send(Call("DELETE", _target(url)), 202, 404)).close()

    async def aclose(self) -> None:
        await self._tasks.aclose()
        await self._transport.aclose()
        for account in self._accounts.values():
            account.close()

    async def _get(self, url: str, headers: dict[str, str]) -> Reply:
        if not (place := locate(url)).blob:
            raise NotFoundError("this is a container, not a blob", url=url)
        # The name that the SDK sends and signs.
        headers = {"x-ms-range" if n == "range" else n: value for n, value in headers.items()}
        reply = await self._send(Call("GET", place, headers), *ANSWERS)
        if reply.status == 412:  # A deleted blob may fail the condition too; a look-up says so.
            reply.close()
            await self.stat(url)
        return reply

    async def _send(self, call: Call, *answers: int) -> Reply:
        return await self._account(call.place).send(call, answers)

    def _account(self, place: Place) -> Account:
        if (account := self._accounts.get(place.host)) is None:
            try:
                settings = settings_for(place.host, self._options)
                account = Account(settings, self._transport, self._tasks, self._threads)
            except AioshardError as error:
                raise type(error)(error.reason, url=place.url) from None
            self._accounts[place.host] = account
        return account


def _is_folder(place: Place) -> bool:
    return not place.blob or place.blob.endswith("/")


def _target(url: str) -> Place:
    if _is_folder(place := locate(url)):
        raise not_a_target(url)
    return place
