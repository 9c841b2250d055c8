"""`format="auto"`, and what all shards must agree on."""

import gzip
import io
import zipfile

import pytest

import aioshard
from tests.support import DATA, Memory, read, read_bytes, until_error

pytestmark = pytest.mark.anyio

BINARY = [
    "recordio/mxnet_magic.rec",
    "tfrecord/examples-00000-of-00003.tfrecord",
    "tar/shard-000002.tar",
]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("path", BINARY)
async def test_a_signature_gives_the_format_of_a_shard_with_no_suffix(path, pack):
    data, records = pack((DATA / path).read_bytes()), await read(DATA / path)
    assert await read_bytes("train-00000-of-00001", data, chunk=1) == records


async def test_large_binary_shards_with_no_suffix_are_not_planned_as_text():
    data = (DATA / BINARY[1]).read_bytes()
    source = Memory({"d/a": data * 12_000, "d/b": data}, chunk=1 << 20)
    assert len(await read("mem://d/", rank=1, world_size=2, **source.options)) == 10


async def test_columns_of_a_shard_with_no_suffix():
    got = await read_bytes("a", (DATA / BINARY[2]).read_bytes(), columns=["cls"])
    assert [sample.keys() - {"__key__"} for sample in got] == [{"cls"}] * 2


async def test_a_mix_that_only_signatures_show():
    source = Memory({"d/a": b"text\n", "d/b": b"", "d/c": (DATA / BINARY[0]).read_bytes()})
    got, error = await until_error(aioshard.open("mem://d/", **source.options))
    assert (got, type(error)) == (["text"], aioshard.SpecError)
    assert "d/a is text and mem://d/c is recordio" in str(error)


def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("a.csv", "a,b\n")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("suffix", "data", "word"),
    [
        ("snappy.orc", b"ORC\n\x0b\n\x03\0\0\0", "ORC"),
        ("avro", b"Obj\x01\x04\x16avro.schema", "Avro"),
        ("seq", b"SEQ\x06\x19org.apache.hadoop.io.Text", "SequenceFile"),
        ("ZIP", zipped(), "zip"),
        ("xlsx", zipped(), "Excel"),
        ("xls", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "Excel"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_other_formats_are_refused_by_name(suffix, data, word):
    for name in f"a.{suffix}", "part-0", "a.csv":
        with pytest.raises(aioshard.SpecError, match=word):
            await read_bytes(name, data, on_error="skip")
    assert await read_bytes(f"a.{suffix}", data, format="whole") == [data]


async def test_text_may_start_like_another_format():
    assert await read_bytes("a", b"ORCID\tSEQ\n") == ["ORCID\tSEQ"]


async def test_every_rank_holds_its_headers_against_the_first_shard():
    source = Memory(
        {
            "d/0.csv.gz": gzip.compress(b""),
            "d/a.csv.gz": gzip.compress(b"x,y\n1,2\n"),
            "d/b.csv": b"3,4\n5,6\n",
        }
    )
    for where in {}, {"rank": 2, "world_size": 3}:
        with pytest.raises(
            aioshard.CorruptError, match=r"b\.csv.*differs.*a\.csv\.gz.*header=False"
        ):
            await read("mem://d/", **where, **source.options)


async def test_an_unknown_csv_column_lists_the_real_ones():
    with pytest.raises(aioshard.SpecError, match=r"no column 'z'.*\['x', 'y'\]"):
        await read_bytes("a.csv", b"x,y\n1,2\n", columns=["z"])


POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 12345\n" % (b"ab" * 32)
NAMES = [
    "a",
    *(f"a.{s}" for s in ("parquet", "gz", "tar", "arrow", "txt", "csv.zst", "rec", "zip")),
]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "format", ["auto", "whole", "byte_lines", "jsonl", "tfrecord", "carbondata"]
)
async def test_a_git_lfs_pointer_is_an_error_that_is_never_skipped(name, format):
    for chunk in 1, 1000:
        with pytest.raises(aioshard.SpecError, match="git lfs pull"):
            await read_bytes(name, POINTER, chunk, format=format, on_error="skip")


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("index", [None, b"0\n500\n"])
async def test_a_table_refuses_a_git_lfs_pointer(name, index):
    store = Memory({f"d/{name}": POINTER} | ({"d/a.lineidx": index} if index else {}))
    with pytest.raises(aioshard.SpecError, match="git lfs pull"):
        await aioshard.open_indexed("mem://d/", **store.options)


async def test_a_pointer_can_be_read_on_purpose_and_text_may_quote_one():
    assert await read_bytes("a", POINTER, format="whole", compression=None) == [POINTER]
    assert len(await read_bytes("a", POINTER + b"is a pointer\n", chunk=1)) == 4


@pytest.mark.parametrize(
    ("data", "word"),
    [
        (b"PARE\x1c\0\0\0\x9f\xe2", "encrypted Parquet"),
        (b"PAR1\x15\x04\x15\xe0", "parquet file"),
        (b"\x93NUMPY\x01\0v\0{'descr'", "NumPy"),
        (b"\x89PNG\r\n\x1a\n\0\0", "PNG"),
        (b"\x80\x04\x95\x10\0\0", "pickle"),
        (b"a\0b\0\x05\0\xe9\xff", "binary data"),
        (b"\xc3\x07\0\x12\xfe\n", "binary data"),
    ],
)
@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.jsonl"])
async def test_binary_data_is_named_and_no_encoding_is_advised(name, data, word):
    with pytest.raises(aioshard.AioshardError, match=word) as error:
        await read_bytes(name, data)
    assert "encoding" not in str(error.value)
