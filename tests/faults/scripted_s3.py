"""An S3 in memory, which takes writes and lets a test choose every packet of every reply."""

import hashlib
import re
import socket
import threading
from bisect import bisect_right
from urllib.parse import parse_qsl, quote_plus, unquote, urlsplit

from tests.sources.scripted import Last, Server, reply, s3_error, stored

# Options that only the SDK can honour, so that every request goes by its path.
BY_SDK = {"config_kwargs": {"signature_version": "v4"}}


def tag_of(data):
    return f'"{hashlib.md5(data).hexdigest()}"'


def halves(answer):
    """The head with half of the body, and the rest."""
    middle = (answer.index(b"\r\n\r\n") + 4 + len(answer)) // 2
    return answer[:middle], answer[middle:]


class ScriptedS3(Server):
    """Serves `objects` as s3://b. `spoil(request)` may give a reply in place of the `right` one.

    Each request also has a `key` and a `query`.
    """

    def __init__(self):
        self.objects, self.uploads, self._metadata = {}, {}, {}
        self.spoil = lambda request: None
        self.order = str
        self._here = threading.local()
        super().__init__(self._answer)
        self.options = {"endpoint_url": self.url, "key": "k", "secret": "s", "region_name": "r-1"}

    def right(self, request):
        if request.method in ("PUT", "POST", "DELETE"):
            return self._change(request)
        if not request.key:
            return self.page(request.query)
        if (data := self.objects.get(request.key)) is None:
            return s3_error(404, "NoSuchKey")
        return stored(request, data, tag_of(data), **self._metadata.get(request.key, {}))

    def page(self, query, *, empty=False):
        """A token is the last name of its page, as in most stores that imitate S3."""
        prefix, token = query.get("prefix", ""), query.get("continuation-token")
        after = bytes.fromhex(token[1:]).decode() if token else query.get("start-after", "")
        names = {key for key in self.objects.copy() if key.startswith(prefix)}
        if "delimiter" in query:
            names = {prefix + "".join(name[len(prefix) :].partition("/")[:2]) for name in names}
        names = sorted(names, key=self.order)
        first = bisect_right(names, self.order(after), key=self.order)
        page = [] if empty else names[first : first + 1000]
        xml = "".join(map(self._entry, page))
        if empty or first + 1000 < len(names):
            token = "e" + after.encode().hex() if empty else "t" + page[-1].encode().hex()
            xml += "<IsTruncated>true</IsTruncated>"
            xml += f"<NextContinuationToken>{token}</NextContinuationToken>"
        xml = f"<ListBucketResult><EncodingType>url</EncodingType>{xml}</ListBucketResult>"
        return reply(200, xml.encode())

    def _entry(self, name):
        if (data := self.objects.get(name)) is None:
            return f"<CommonPrefixes><Prefix>{quote_plus(name)}</Prefix></CommonPrefixes>"
        facts = f"<ETag>{tag_of(data)}</ETag><Size>{len(data)}</Size>"
        return f"<Contents><Key>{quote_plus(name)}</Key>{facts}</Contents>"

    def _change(self, request):
        key, query, data = request.key, request.query, request.body
        if "uploads" in query:
            mark = request.headers["x-amz-meta-aioshard-upload"]
            self.uploads[mark] = {}
            return reply(200, f"<Result><UploadId>{mark}</UploadId></Result>".encode())
        if (name := query.get("uploadId")) and name not in self.uploads:
            return s3_error(404, "NoSuchUpload")
        if request.method == "DELETE":
            (self.uploads if name else self.objects).pop(name or key, None)
            return reply(204)
        if "partNumber" in query:
            self.uploads[name][query["partNumber"]] = data
            return reply(200, etag=tag_of(data))
        if "if-none-match" in request.headers and key in self.objects:
            return s3_error(412, "PreconditionFailed")
        if not name:
            self.objects[key] = data
            return reply(200, etag=tag_of(data))
        parts = self.uploads.pop(name)
        self.objects[key] = b"".join(parts[n] for n in re.findall(r"Number>(\d+)<", data.decode()))
        self._metadata[key] = {"x_amz_meta_aioshard_upload": name}
        return reply(200, b"<CompleteMultipartUploadResult/>")

    def _converse(self, connection, stream):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._here.stream = stream
        super()._converse(connection, stream)

    def _answer(self, request):
        size = int(request.headers.get("content-length", 0))
        if "expect" in request.headers:
            request.socket.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.body = self._here.stream.read(size)
        if len(request.body) < size:
            return Last(b"")
        target = urlsplit(request.target)
        request.key = unquote(target.path)[len("/b/") :]
        request.query = dict(parse_qsl(target.query, keep_blank_values=True))
        spoiled = self.spoil(request)
        return self.right(request) if spoiled is None else spoiled
