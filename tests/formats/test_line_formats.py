import codecs
import gzip
import json
import random
import sys

import pytest

import aioshard
from aioshard.formats import Jsonl, Text, Tsv
from tests.support import Memory, lines, numbered, read, read_bytes, until_error, write

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

pytestmark = pytest.mark.anyio

CLEAN = {
    "a.txt": ("é one\n\n two\u2028\x0b\x85 \n", ["é one", "", " two\u2028\x0b\x85 "]),
    "a.tsv": ('é\t"b\t\n x \n', [["é", '"b', ""], [" x "]]),
    "a.jsonl": ('{"é": [1]}\nnull\n', [{"é": [1]}, None]),
}
SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "unended": lambda text: text[:-1].encode(),
    "gzip": lambda text: gzip.compress(text.encode("utf-16")),
    "zstd": lambda text: zstd.compress(text.encode()),
}


@pytest.mark.parametrize("chunk", [1, 1 << 16])
@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", CLEAN)
async def test_files_as_people_save_them(name, saved, chunk):
    text, records = CLEAN[name]
    assert await read_bytes(name.upper(), SAVED[saved](text), chunk) == records


async def test_byte_lines_keeps_every_byte():
    draw = random.Random(1)
    data = codecs.BOM_UTF8 + draw.randbytes(600_000) + b"x" * 700_000 + b"\r\n\nend"
    for sizes in (1 << 22, iter(lambda: draw.randint(1, 5000), None)):
        got = await read_bytes("a", data, sizes, format="byte_lines")
        assert got == [line + b"\n" for line in data.split(b"\n")[:-1]] + [b"end"]


async def test_json_values_are_those_of_json_loads():
    values = [
        "123456789012345678901234567890",
        "NaN",
        '"\\ud800"',
        "1e400",
        "-0.0",
        '{"a":1,"a":2}',
    ]
    got = await read_bytes("a.ndjson", lines(["", *values, " \t\r"]))
    assert repr(got) == repr([json.loads(value) for value in values])


@pytest.mark.parametrize("chunk", [1, 1 << 16])
@pytest.mark.parametrize(
    ("name", "data", "good", "offset", "words"),
    [
        ("a.txt", b"ok\ncaf\xe9\n", 1, 3, "record 2: .*encoding='cp1252'"),
        ("a.txt", b"a\rb\rc\r", 0, 0, r"lone CR.*newline='\\r'"),
        ("a.tsv", b"a\tb\rc\td\r\n\n", 0, 0, r"Tsv\(newline="),
        ("a.txt", "hello\n".encode("utf-16-le"), 0, 0, "utf-16-le"),
        ("a.txt", "a\nb\n".encode("utf-16")[:-1], 1, 8, "utf-16"),
        ("a.jsonl", b'1\n{"a": }\n', 1, 2, "not valid JSON"),
        ("a.jsonl", b"1\n" + b"[" * 100_000 + b"\n", 1, 2, "nested too deeply"),
        ("a.jsonl", b'[\n {"a": 1}\n]', 0, 0, "array, not JSON Lines"),
        ("a.jsonl", b'{\n "a": 1\n}', 0, 0, "not JSON Lines"),
    ],
    ids=lambda value: repr(value)[:20],
)
async def test_bad_text_names_its_cause(name, data, good, offset, words, chunk):
    source = Memory({name: data}, chunk if len(data) < 100 else 999)
    got, error = await until_error(aioshard.open(f"mem://{name}", **source.options))
    assert (len(got), type(error), error.offset) == (good, aioshard.CorruptError, offset)
    with pytest.raises(aioshard.CorruptError, match=f"mem://{name}.*{words}"):
        raise error


async def test_the_options_that_errors_name():
    assert await read_bytes("a", b"caf\xe9\n", format=Text(encoding="cp1252")) == ["café"]
    assert await read_bytes("a", b"caf\xe9\n", format=Text(errors="replace")) == ["caf\ufffd"]
    assert await read_bytes("a", b"a\tb\rc\r\n", 1, format=Tsv(newline="\r")) == [["a", "b"], ["c"]]
    assert await read_bytes("a", b"a\rb", format=Text(newline="\n")) == ["a\rb"]
    data = '"é"\n'.encode("utf-16-le")
    assert await read_bytes("a", data, 1, format=Jsonl(encoding="utf-16-le")) == ["é"]
    assert await read_bytes("a.txt", b"a\rb\nc\n", 1) == ["a\rb", "c"]
    assert await read_bytes("a.json", b"[1]\n[2]\n", 1) == [[1], [2]]


@pytest.mark.parametrize("chunk", [1, 7, 1 << 16])
async def test_max_record_allows_equality_and_is_never_skipped(chunk):
    source = Memory({"a": b"a\n12345\r\n12345\n123456\nb\n"}, chunk)
    reader = aioshard.open("mem://a", max_record=5, on_error="skip", **source.options)
    got, error = await until_error(reader)
    assert (got, type(error), error.offset) == (["a", "12345", "12345"], aioshard.LimitError, 15)


async def test_a_bomb_without_a_line_end_stops_at_max_record():
    bomb = gzip.compress(b"x" * (1 << 24)) * 1000
    with pytest.raises(aioshard.LimitError, match="max_record"):
        await read_bytes("a.gz", bomb, max_record="1MiB")


async def test_auto_refuses_a_mix_of_formats(tmp_path):
    write(tmp_path, {"a.jsonl.gz": gzip.compress(b"1\n"), "b.tsv": b"2\n"})
    with pytest.raises(aioshard.SpecError, match=r"a\.jsonl\.gz.*b\.tsv"):
        await read(tmp_path)
    assert await read(tmp_path, format="text") == ["1", "2"]


async def test_content_decides_the_compression():
    text = lines(numbered(20))
    assert await read_bytes("a.txt", gzip.compress(text)) == numbered(20)
    assert await read_bytes("a.txt.gz", text) == numbered(20)
    packed = gzip.compress(text)
    assert (
        b"".join(await read_bytes("a.gz", packed, format="byte_lines", compression=None)) == packed
    )
    with pytest.raises(aioshard.CorruptError, match="gzip"):
        await read_bytes("a.gz", b"\0" + packed[1:], format="byte_lines")
    with pytest.raises(aioshard.CorruptError, match="zstd"):
        await read_bytes("a", text, compression="zstd")
