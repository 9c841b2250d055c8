"""Writing a block blob: in one request, or as blocks that a last request commits."""

import base64
import secrets

from aioshard.errors import ChangedError, ExistsError, name_taken
from aioshard.runtime.threads import Threads
from aioshard.sources.azure.account import Account, Call, code_of, failure
from aioshard.sources.azure.names import Place
from aioshard.sources.paging import MAX_PAGE
from aioshard.sources.transport.client import content_md5
from aioshard.sources.transport.replies import read_all


async def put(account: Account, threads: Threads, call: Call, *, overwrite: bool) -> None:
    headers = {**call.headers, "content-md5": await threads.run(content_md5, call.body or b"")}
    if not overwrite:
        headers["if-none-match"] = "*"
    reply = await account.send(call._replace(headers=headers), (201, 400, 409, 412))
    reply.close()
    url, code = call.place.url, code_of(reply)
    if not overwrite and code in ("BlobAlreadyExists", "ConditionNotMet", "InvalidBlockList"):
        raise name_taken(url)
    if code == "InvalidBlockList":  # Whoever commits a blob discards all its other blocks.
        raise ChangedError("another writer replaced it during the upload; write it again", url=url)
    if reply.status != 201:
        raise failure(reply, url)


class BlockUpload:
    in_order = False

    def __init__(self, account: Account, threads: Threads, place: Place) -> None:
        self._account = account
        self._threads = threads
        self._place = place
        # All writers of one name share its uncommitted blocks.
        self._own = secrets.token_hex(15)
        self._numbers: set[int] = set()
        self._may_be_published = False

    async def put_part(self, number: int, offset: int, data: bytes, /, *, last: bool) -> None:
        if data:  # Azure refuses an empty block.
            query = {"comp": "block", "blockid": self._id(number)}
            call = Call("PUT", self._place, query=query, body=data)
            await put(self._account, self._threads, call, overwrite=True)
            self._numbers.add(number)

    async def publish(self, *, overwrite: bool) -> None:
        blocks = "".join(f"<Latest>{self._id(n)}</Latest>" for n in sorted(self._numbers))
        body = f'<?xml version="1.0" encoding="utf-8"?><BlockList>{blocks}</BlockList>'.encode()
        call = Call("PUT", self._place, query={"comp": "blocklist"}, body=body)
        repeated, self._may_be_published = self._may_be_published, True
        try:
            await put(self._account, self._threads, call, overwrite=overwrite)
        except ExistsError:
            # An earlier attempt may have succeeded, with only its reply lost.
            if not (repeated and await self._is_published()):
                self._may_be_published = False
                raise

    async def abort(self) -> None:
        """Do nothing. Uncommitted blocks are invisible, and Azure removes them itself."""

    def _id(self, number: int) -> str:
        return base64.b64encode(f"{self._own}{number:06}".encode()).decode()

    async def _is_published(self) -> bool:
        query = {"comp": "blocklist", "blocklisttype": "committed"}
        reply = await self._account.send(Call("GET", self._place, query=query), (200,))
        committed = await read_all(reply, MAX_PAGE)
        if not self._numbers:
            return reply.headers.get("x-ms-blob-content-length") == "0"
        return self._id(min(self._numbers)).encode() in committed
