"""JSON arrays and values. Chunks and resuming change nothing, and `json.loads` agrees."""

import json

from aioshard import AioshardError, Shard, SplitContext
from aioshard.formats import Extent, Json
from aioshard.formats.json import JsonOrLines
from tests.fuzz.inputs import choose, collect, finish, numbered, small_chunks

_ROWS = [{"id": n, "in": [{"id": '"]\\'}, {"id": [[], "é"]}]} for n in range(6)]
_SAMPLES = [
    json.dumps(_ROWS).encode(),
    json.dumps([*_ROWS, 1.5, "a", None], indent=1).encode("utf-8-sig"),
    json.dumps(_ROWS[:2]).encode("utf-16"),
    "".join(map(json.dumps, _ROWS)).encode() + b' 1 "a"true',
    b"[1]\n[2, NaN]\n",
    b"[" * 30 + b"]" * 30,
]
_FORMATS = [Json(), JsonOrLines()]
_SHARD, _MAX_RECORD = Shard("mem://a.json"), 3000


def seeds():
    return numbered([_SAMPLES] * len(_FORMATS))


def split(format, chunks, skip=None):
    async def arriving():
        for chunk in chunks:
            yield chunk

    context = SplitContext(_SHARD, _MAX_RECORD, skip)
    blocks, error = finish(collect(format.split(arriving(), context)))
    return [record for block in blocks for record in block], error


def frames_from(data, start):
    parser = Json().make_parser(SplitContext(_SHARD, _MAX_RECORD), data, Extent(start))
    blocks = [*parser.feed(data[start:]), *parser.finish()]
    return [each for block in blocks for each in zip(block.starts(), block.frames(), strict=True)]


def check(data):
    format, data = choose(_FORMATS, data)
    for skip in (lambda error: None, None):
        records, error = split(format, [data], skip)
        assert repr(split(format, small_chunks(data), skip)) == repr((records, error))
    try:
        value = json.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError):
        return error is None
    if len(data) < _MAX_RECORD and data.count(b"[") + data.count(b"{") < 200:
        expected = value if isinstance(value, list) else [value]
        assert repr(split(Json(), [data])) == repr((expected, None))
    try:
        frames = frames_from(data, 0)
    except AioshardError:
        return False
    for number, (start, frame) in enumerate(frames):
        assert frames_from(data, start) == frames[number:]
        assert frames_from(data, start + len(frame)) == frames[number + 1 :]
    return error is None
