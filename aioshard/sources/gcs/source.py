"""The GCS source. A shard's version is its generation."""

from collections.abc import AsyncGenerator, Iterable, Mapping
from functools import partial
from itertools import chain
from typing import Any

from aioshard.errors import not_a_target
from aioshard.protocols import Abilities
from aioshard.runtime.threads import Threads
from aioshard.shard import Directory, Shard
from aioshard.sources.gcs import uploads
from aioshard.sources.gcs.api import FIELDS, Api, Page, bucket_path, object_path, split_url
from aioshard.sources.paging import PagedSource
from aioshard.sources.transport.ranges import ANSWERS, read_range
from aioshard.sources.transport.replies import Reply


class GcsSource(PagedSource):
    abilities = Abilities(pages=True, writes=True, uploads=True)

    def __init__(self, options: Mapping[str, Any], threads: Threads) -> None:
        self._api = Api(options, threads)
        self._threads = threads

    async def list_page(
        self, directory: str, /, *, prefix: str, recursive: bool, token: str | None
    ) -> tuple[Iterable[Shard | Directory], str | None]:
        folder = split_url(directory)[1]
        query = {
            "prefix": folder + prefix,
            "delimiter": None if recursive else "/",
            "pageToken": token,
            "fields": f"kind,items({FIELDS}),prefixes,nextPageToken",
        }
        page = await self._api.get_json(bucket_path(directory), query, Page, directory)
        root = directory.removesuffix(folder)
        entries: Iterable[Shard | Directory] = chain(
            (item.at(root + item.name) for item in page.items),
            (Directory(root + name) for name in page.prefixes),
        )
        return entries, page.next_page_token or None

    async def stat(self, url: str, /) -> Shard | Directory:
        if _is_folder(url):
            return Directory(url.removesuffix("/") + "/")
        return await self._api.describe(url)

    def read(self, shard: Shard, start: int, stop: int | None, /) -> AsyncGenerator[bytes, None]:
        return read_range(partial(self._download, shard), shard, start, stop)

    async def put(self, url: str, data: bytes, /, *, overwrite: bool) -> None:
        await uploads.put(self._api, self._threads, _target(url), data, overwrite=overwrite)

    async def begin_upload(self, url: str, /) -> uploads.ResumableUpload:
        return await uploads.begin(self._api, self._threads, _target(url))

    async def delete(self, url: str, /) -> None:
        target = self._api.target(object_path(_target(url)), {})
        (await self._api.send("DELETE", target, url, (200, 204, 404))).close()

    async def aclose(self) -> None:
        await self._api.aclose()

    async def _download(self, shard: Shard, url: str, headers: dict[str, str]) -> Reply:
        generation = shard.version if (shard.version or "").isdecimal() else None
        query = {"alt": "media", "ifGenerationMatch": generation}
        target = self._api.target(f"/download{object_path(url)}", query)
        # Otherwise GCS decompresses an object that is stored with gzip, and ignores the range.
        headers = headers | {"accept-encoding": "gzip"}
        reply = await self._api.send("GET", target, url, ANSWERS, headers)
        # `read_range` takes the ETag for the version, and that changes with the metadata too.
        fields = {n: v for n, v in reply.headers.items() if n not in ("etag", "last-modified")}
        if served := fields.get("x-goog-generation"):
            fields["etag"] = served
        reply.headers = fields
        return reply


def _is_folder(url: str) -> bool:
    return url.endswith("/") or not split_url(url)[1]


def _target(url: str) -> str:
    if _is_folder(url):
        raise not_a_target(url)
    return url
