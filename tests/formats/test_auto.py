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
