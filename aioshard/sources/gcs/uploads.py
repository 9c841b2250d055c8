"""Writing an object: in one request, or in a resumable session whose last bytes publish it."""

import base64
import json
import re
import secrets
from urllib.parse import urlsplit

from fastcrc import crc32

from aioshard.arguments import KIB
from aioshard.errors import AccessError, ChangedError, NotFoundError, UnavailableError, name_taken
from aioshard.runtime.threads import Threads
from aioshard.sources.gcs.api import Api, bucket_path, split_url
from aioshard.sources.transport.replies import malformed

# All of a session's requests but its last hold a multiple of this.
_QUANTUM = 256 * KIB
# The generation that, as a precondition, means that the object must not exist.
_ABSENT = "0"
# Statuses that end an abort. 499 is success; an emulator may not support cancelling.
_SETTLED = (200, 204, 404, 405, 410, 499, 501)
# An emulator says 0-0 when it has nothing. GCS passes over a byte that is sent again.
_RECEIVED = re.compile(r"bytes=0-([1-9][0-9]{0,18})")


async def put(api: Api, threads: Threads, url: str, data: bytes, *, overwrite: bool) -> None:
    if not overwrite:
        await _guard_emulator(api, url)
    boundary = secrets.token_hex(16)
    body = await threads.run(_multipart, split_url(url)[1], data, boundary)
    query = {"uploadType": "multipart", "ifGenerationMatch": None if overwrite else _ABSENT}
    target = api.target(f"/upload{bucket_path(url)}", query)
    headers = {"content-type": f"multipart/related; boundary={boundary}"}
    reply = await api.send("POST", target, url, (200, 412), headers, body)
    reply.close()
    if reply.status == 412:
        raise name_taken(url)


async def begin(api: Api, threads: Threads, url: str) -> "ResumableUpload":
    """Start a session. It fixes its precondition now, before `overwrite` is known.

    So it may replace only the current generation, and `publish` decides whether it does.
    """
    generation = await _generation(api, url)
    name = split_url(url)[1]
    query = {"uploadType": "resumable", "name": name, "ifGenerationMatch": generation}
    target = api.target(f"/upload{bucket_path(url)}", query)
    reply = await api.send("POST", target, url, (200, 412), body=b"")
    reply.close()
    if reply.status == 412:
        raise UnavailableError("the store answers 412: another write is under way", url=url)
    session = urlsplit(reply.headers.get("location", ""))
    if not session.query:
        raise malformed("no address for the upload", url)
    return ResumableUpload(api, threads, url, f"{session.path}?{session.query}", generation)


class ResumableUpload:
    in_order = True

    def __init__(self, api: Api, threads: Threads, url: str, session: str, generation: str) -> None:
        self._api = api
        self._threads = threads
        self._url = url
        self._session = session  # A secret: it grants access by itself.
        self._generation = generation
        self._size = self._checksum = 0
        self._tail = b""
        # The bytes that the store has; `None` after a request whose answer we did not get.
        self._received: int | None = 0
        self._finishing = self._published = False

    async def put_part(self, number: int, offset: int, data: bytes, /, *, last: bool) -> None:
        if offset + len(data) <= self._size:
            return
        checksum = await self._threads.run(crc32.iscsi, data, self._checksum)
        whole = len(data) - len(data) % _QUANTUM
        await self._send(offset, data[:whole], finish=False)
        self._size, self._checksum, self._tail = offset + len(data), checksum, data[whole:]

    async def publish(self, *, overwrite: bool) -> None:
        if not (overwrite or self._finishing):
            if self._generation != _ABSENT:
                raise name_taken(self._url)
            await _guard_emulator(self._api, self._url)
        self._finishing = True
        try:
            await self._send(self._size - len(self._tail), self._tail, finish=True)
        except ChangedError:
            if overwrite:
                raise
            raise name_taken(self._url) from None

    async def abort(self) -> None:
        if not self._published:
            (await self._api.send("DELETE", self._session, self._url, _SETTLED)).close()

    async def _send(self, offset: int, data: bytes, *, finish: bool) -> None:
        """Send data, repeating the part that the store reports as not yet stored."""
        end, total = offset + len(data), str(self._size) if finish else "*"
        at = await self._request("*/*", b"") if self._received is None else self._received
        while not self._published and (finish or at < end):
            if not offset <= at <= end:
                raise malformed("a count of bytes that does not fit the upload", self._url)
            span = f"{at}-{end - 1}" if at < end else "*"
            before, at = at, await self._request(f"{span}/{total}", data[at - offset :])
            if at <= before and not self._published:
                raise UnavailableError("the store kept none of the data", url=self._url)

    async def _request(self, span: str, data: bytes) -> int:
        headers = {"content-range": f"bytes {span}"}
        if not span.endswith("*"):
            headers["x-goog-hash"] = f"crc32c={_encoded(self._checksum)}"
        self._received = None
        answers = (200, 201, 308, 412)
        reply = await self._api.send("PUT", self._session, self._url, answers, headers, data)
        reply.close()
        if reply.status == 412:
            raise ChangedError(
                "another writer replaced it during the upload; write it again", url=self._url
            )
        self._published = reply.status != 308
        kept = _RECEIVED.fullmatch(reply.headers.get("range", ""))
        self._received = int(kept[1]) + 1 if kept else 0
        return self._received


async def _generation(api: Api, url: str) -> str:
    try:
        return (await api.describe(url)).version or _ABSENT
    except (NotFoundError, AccessError):  # A role may allow creating objects and nothing else.
        return _ABSENT


async def _guard_emulator(api: Api, url: str) -> None:
    """Raise if the name is taken. Emulators ignore preconditions, and would replace it."""
    if not api.is_google and await _generation(api, url) != _ABSENT:
        raise name_taken(url)


def _encoded(checksum: int) -> str:
    return base64.b64encode(checksum.to_bytes(4)).decode()


def _multipart(name: str, data: bytes, boundary: str) -> bytes:
    about = json.dumps({"name": name, "crc32c": _encoded(crc32.iscsi(data))})
    head = (
        f"--{boundary}\r\ncontent-type: application/json\r\n\r\n{about}\r\n"
        f"--{boundary}\r\ncontent-type: application/octet-stream\r\n\r\n"
    )
    return b"".join((head.encode(), data, f"\r\n--{boundary}--".encode()))
