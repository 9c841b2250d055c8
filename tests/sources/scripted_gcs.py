"""What the GCS emulator leaves out: pages, generations, conditions, tokens, unfinished chunks."""

import itertools
import json
from types import SimpleNamespace
from urllib.parse import parse_qsl, unquote

from tests.sources.scripted import Last, Server, reply, stored

PAGE = 5
QUANTUM = 256 << 10


def as_json(value, status=200):
    return reply(status, json.dumps(value).encode(), content_type="application/json")


class ScriptedGcs:
    """One bucket. With `tokens`, it takes no others; it keeps `most_kept` bytes of a chunk."""

    url = "gs://bucket"
    many = 2 * PAGE + 1

    def __init__(self):
        self.objects, self.sessions, self.forbidden = {}, [], set()
        self.tokens = self.most_kept = None
        self._generations = itertools.count(10**15, -1)  # They need not rise.
        self.server = Server(self.answer)
        self.storage_options = {"endpoint_url": self.server.url}
        self.forbid = self.forbidden.add

    def put(self, name, data):
        self.objects[name] = SimpleNamespace(data=data, generation=str(next(self._generations)))

    def delete(self, name):
        del self.objects[name]

    def answer(self, request):
        if len(request.body) < int(request.headers.get("content-length", 0)):
            return Last(b"")
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        if self.tokens is not None and token not in self.tokens:
            return as_json({"error": {"message": token, "errors": [{"reason": "authError"}]}}, 401)
        path, _, query = request.target.partition("?")
        query = dict(parse_qsl(query))
        if path.startswith("/upload/"):
            return self._upload(request, query)
        if path == "/storage/v1/b/bucket/o":
            return self._list(query)
        name = unquote(path.partition("/b/bucket/o/")[2])
        if name in self.forbidden or name not in self.objects:
            return reply(403 if name in self.forbidden else 404)
        if request.method == "DELETE":
            self.delete(name)
            return reply(204)
        if query.get("alt") != "media":
            return as_json(self._resource(name))
        if not self._holds(name, query):
            return reply(412)
        found = self.objects[name]
        return stored(
            request, found.data, etag="CKih16GjycICEAE=", x_goog_generation=found.generation
        )

    def _holds(self, name, query):
        now = self.objects[name].generation if name in self.objects else "0"
        return query.get("ifGenerationMatch", now) == now

    def _resource(self, name):
        found = self.objects[name]
        return {"name": name, "size": str(len(found.data)), "generation": found.generation}

    def _list(self, query):
        prefix, names = query.get("prefix", ""), set()
        for name in filter(lambda name: name.startswith(prefix), self.objects):
            folder, slash, _ = name[len(prefix) :].partition("/")
            names.add(prefix + folder + slash if "delimiter" in query else name)
        page = {"kind": "storage#objects", "nextPageToken": "0+/="}
        if "pageToken" in query:  # So the first page is empty, as any may be.
            start = int(query["pageToken"].removesuffix("+/="))
            part = sorted(names)[start : start + PAGE]
            page["items"] = [self._resource(name) for name in part if name in self.objects]
            page["prefixes"] = [name for name in part if name not in self.objects]
            page["nextPageToken"] = f"{start + PAGE}+/=" if start + PAGE < len(names) else None
        return as_json(page)

    def _upload(self, request, query):
        if query.get("uploadType") == "multipart":
            _, about, rest = request.body.split(b"\r\n\r\n", 2)
            name = json.loads(about.partition(b"\r\n")[0])["name"]
            return self._finish(name, rest.rpartition(b"\r\n--")[0], query)
        if request.method == "POST":
            self.sessions.append(SimpleNamespace(query=query, data=b"", state="open"))
            return reply(location=f"{self.server.url}/upload/o?upload_id={len(self.sessions) - 1}")
        session = self.sessions[int(query["upload_id"])]
        if request.method == "DELETE":
            session.state = "cancelled"
        if session.state != "open":
            return reply(200 if session.state == "done" else 499)
        span, total = request.headers["content-range"].removeprefix("bytes ").split("/")
        misplaced = span != "*" and int(span.partition("-")[0]) != len(session.data)
        if misplaced or (total == "*" and len(request.body) % QUANTUM):
            return reply(400)
        session.data += request.body[: self.most_kept]
        if total != str(len(session.data)):
            return reply(308, range=f"bytes=0-{len(session.data) - 1}" if session.data else None)
        if self._holds(session.query["name"], session.query):
            session.state = "done"
        return self._finish(session.query["name"], session.data, session.query)

    def _finish(self, name, data, query):
        if not self._holds(name, query):
            return reply(412)
        self.put(name, data)
        return as_json(self._resource(name))
