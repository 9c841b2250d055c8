import asyncio
import gzip
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

import aioshard
from examples.batch_transform import transform
from tests.support import lines, numbered, write

pytestmark = pytest.mark.anyio

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(example, *arguments):
    command = [sys.executable, "-W", "error", EXAMPLES / example, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def files_in(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}


class Model:
    """Answers in capitals. Of every three requests the first is slow, so answers cross."""

    def __init__(self):
        self.payloads, self.content_types = [], set()
        self.running = self.peak = 0

    async def invoke(self, request):
        payload = await request.read()
        self.payloads.append(payload)
        self.content_types.add(request.content_type)
        if b"poison" in payload:
            raise web.HTTPInternalServerError
        self.running += 1
        self.peak = max(self.peak, self.running)
        try:
            await asyncio.sleep(0.05 if len(self.payloads) % 3 == 1 else 0.01)
        finally:
            self.running -= 1
        return web.Response(body=payload.upper())


@pytest.fixture
async def model(anyio_backend):
    model, app = Model(), web.Application()
    app.add_routes([web.post("/invocations", model.invoke)])
    async with TestServer(app) as server:
        model.url = str(server.make_url("/invocations"))
        yield model


async def test_batch_transform_answers_in_input_order(bucket, model):
    plain = {
        "a.txt": lines(numbered(500, "a")),
        "day=1/b [1].txt.gz": lines(numbered(300, "b")),
        "empty.txt": b"",
    }
    for name, data in plain.items():
        bucket.put(f"in/{name}", gzip.compress(data) if name.endswith(".gz") else data)
    options = {"storage_options": bucket.storage_options}
    source, target = f"{bucket.url}/in/", f"{bucket.url}/out/"
    failures = await transform(source, target, model.url, max_payload=200, concurrency=3, **options)
    assert failures == {}
    async with aioshard.open(target, format="whole", positions=True, **options) as reader:
        written = {position.shard.name: data async for position, data in reader}
    assert written == {f"{name}.out": data.upper() for name, data in plain.items()}
    assert all(len(payload) <= 200 and payload.endswith(b"\n") for payload in model.payloads)
    assert model.peak == 3


async def test_batch_transform_carries_on_past_bad_files(far, model, tmp_path):
    good = lines(numbered(200, "good"))
    bad = {
        "1-cut.txt.gz": gzip.compress(good)[:-20],
        "3-long.txt": good + b"x" * 500,
        "5-poison.txt": good + b"poison\n" + good,
        "7-gone.txt": good,
    }
    names = ["0.txt", "2.txt", "4.txt", "6.txt", "8@2.txt"]
    write(far.folder, bad | dict.fromkeys(names, good))
    far.inject("503", match="gone")
    options = {"storage_options": far.storage_options, "retry": aioshard.Retry(attempts=2)}
    failures = await transform(far.url, str(tmp_path), model.url, max_payload=400, **options)
    assert {name: type(error).__name__ for name, error in failures.items()} == {
        "1-cut.txt.gz": "CorruptError",
        "3-long.txt": "LimitError",
        "5-poison.txt": "ClientResponseError",
        "7-gone.txt": "UnavailableError",
    }
    assert files_in(tmp_path) == {f"{name}.out": good.upper() for name in names}


async def test_batch_transform_as_a_command(model, tmp_path):
    source = write(tmp_path / "in", {"a.csv": b"x,y\na,b\nc,d\n", "b.csv": b"x,y\npoison,1\n"})
    flags = "--max-payload", "8B", "--content-type", "text/csv", "--concurrency", "2"
    command = "batch_transform.py", source, tmp_path / "out", model.url, *flags
    done = await asyncio.to_thread(run, *command)
    assert done.returncode == 1
    [complaint] = done.stderr.splitlines()
    assert complaint.startswith("b.csv failed: ")
    assert files_in(tmp_path / "out") == {"a.csv.out": b"X,Y\nA,B\nX,Y\nC,D\n"}
    assert model.content_types == {"text/csv"}

    (source / "b.csv").unlink()
    done = await asyncio.to_thread(run, *command)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_script_of_ten_lines(tmp_path):
    rows = lines(['{"lang": "en"}', '{"lang": "fr"}', '{"lang": "en"}'])
    write(tmp_path, {"a.jsonl": rows + b"{}\n", "b.jsonl.gz": gzip.compress(rows)})
    done = run("top_values.py", tmp_path, "lang")
    assert (done.stdout, done.stderr) == ("4\ten\n2\tfr\n1\tNone\n", "")
    assert len((EXAMPLES / "top_values.py").read_text().splitlines()) <= 10
