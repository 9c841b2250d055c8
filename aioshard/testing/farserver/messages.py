"""As much of HTTP/1.1 as S3's read calls need."""

import re
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import parse_qsl, unquote

_REQUEST_LINE = re.compile(rb"([A-Z]+) /([^/? ]*)/?([^? ]*)(?:\?([^ ]*))? HTTP/1\.([01])")
_WANTED_HEADERS = re.compile(rb"\r\n(range|if-match|connection):[ \t]*([^\r]*)")
_STATUS_LINES = {int(code): f"HTTP/1.1 {code:d} {code.phrase}\r\n" for code in HTTPStatus}


class Request:
    """A request's head. `operation` is "get", "head", "list", "unsupported" or "malformed"."""

    __slots__ = ("bucket", "headers", "keep_alive", "key", "operation", "query")

    def __init__(self, head: bytes):
        self.operation = "malformed"
        self.bucket = self.key = ""
        self.query: dict[str, str] = {}
        # Values are lowered too, which is harmless: our ETags are in lower case.
        self.headers: dict[bytes, bytes] = dict(_WANTED_HEADERS.findall(head.lower()))
        self.keep_alive = False
        if not (line := _REQUEST_LINE.match(head)):
            return
        method, bucket, key, query, minor_version = line.groups()
        try:
            self.bucket = bucket.decode()
            self.key = unquote(key.decode(), errors="strict")
            if query and not key:
                self.query = dict(parse_qsl(query.decode(), errors="strict"))
        except UnicodeError:
            return
        if method == b"GET":
            self.operation = "get" if key else "list"
        elif method == b"HEAD":
            self.operation = "head"
        else:
            # A body may follow, which must not be taken for the next request.
            self.operation = "unsupported"
            return
        self.keep_alive = minor_version == b"1" and self.headers.get(b"connection") != b"close"


@dataclass(slots=True)
class Reply:
    """`data`, and then the bytes of the open `file` from `offset` on, up to `size` in all."""

    data: bytes
    head_size: int
    size: int
    file: int | None = None
    offset: int = 0

    @property
    def middle(self) -> int:
        """Half-way through the body, or through the head if there is no body."""
        if self.size == self.head_size:
            return self.size // 2
        return (self.head_size + self.size) // 2


def reply_head(request: Request, status: int, length: int, headers: str) -> bytes:
    closing = "" if request.keep_alive else "Connection: close\r\n"
    return f"{_STATUS_LINES[status]}Content-Length: {length}\r\n{headers}{closing}\r\n".encode()


def xml_reply(request: Request, status: int, xml: str, headers: str = "") -> Reply:
    body = f'<?xml version="1.0" encoding="UTF-8"?>\n{xml}'.encode()
    head = reply_head(request, status, len(body), f"Content-Type: application/xml\r\n{headers}")
    data = head if request.operation == "head" else head + body
    return Reply(data, len(head), len(data))
