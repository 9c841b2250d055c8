import gzip
import io
import random
import sys

import pytest

import aioshard
from tests.support import Memory, lines, numbered, read_bytes, until_error

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

pytestmark = pytest.mark.anyio


def named_gzip(data):
    buffer = io.BytesIO()
    with gzip.GzipFile("a name.txt", "wb", fileobj=buffer) as file:
        file.write(data)
    return buffer.getvalue()


COMPRESS = {
    "gz": named_gzip,
    "zst": lambda data: zstd.compress(data, options={zstd.CompressionParameter.checksum_flag: 1}),
}
RECORDS = numbered(40)
TEXT = lines(RECORDS)


@pytest.mark.parametrize("chunk", [1, 3, 1 << 16])
@pytest.mark.parametrize("suffix", COMPRESS)
async def test_members_may_be_empty_or_end_in_mid_line(suffix, chunk):
    data = b"".join(map(COMPRESS[suffix], [TEXT[:33], b"", TEXT[33:]]))
    assert await read_bytes(f"a.{suffix}", data, chunk) == RECORDS


@pytest.mark.parametrize("suffix", COMPRESS)
async def test_output_far_larger_than_the_input(suffix):
    text = b"x" * 999 + b"\n"
    assert await read_bytes(f"a.{suffix}", COMPRESS[suffix](text * 4096)) == ["x" * 999] * 4096


@pytest.mark.parametrize("suffix", COMPRESS)
async def test_a_cut_anywhere_is_an_error_after_whole_records(suffix):
    data = COMPRESS[suffix](TEXT)
    for size in range(1, len(data)):
        source = Memory({f"a.{suffix}": data[:size]})
        got, error = await until_error(aioshard.open(f"mem://a.{suffix}", **source.options))
        assert isinstance(error, aioshard.CorruptError), size
        assert (error.url, got) == (f"mem://a.{suffix}", RECORDS[: len(got)])
        assert error.offset >= len(lines(got))


async def test_the_records_before_a_cut_are_delivered():
    source = Memory({"a.gz": gzip.compress(TEXT)[:-4]})
    got, error = await until_error(aioshard.open("mem://a.gz", **source.options))
    assert (got, error.offset) == (RECORDS, len(TEXT))


@pytest.mark.parametrize("suffix", COMPRESS)
async def test_garbage_after_a_member_is_an_error(suffix):
    source = Memory({f"a.{suffix}": COMPRESS[suffix](TEXT) + b"some other bytes"})
    got, error = await until_error(aioshard.open(f"mem://a.{suffix}", **source.options))
    assert (got, type(error)) == (RECORDS, aioshard.CorruptError)


async def test_gzip_allows_trailing_zeros_and_checks_its_crc():
    data = gzip.compress(TEXT)
    assert await read_bytes("a.gz", data + bytes(100), chunk=7) == RECORDS
    with pytest.raises(aioshard.CorruptError, match="damaged"):
        await read_bytes("a.gz", data[:-8] + bytes(4) + data[-4:])


async def test_skipping_damage_gives_the_same_records_however_the_chunks_fall():
    draw = random.Random(0)
    records = [draw.randbytes(20).hex() for _ in range(40_000)]
    data = gzip.compress(lines(records), 1)
    data = data[:-8] + bytes(4) + data[-4:]
    results = [await read_bytes("a.gz", data, size, on_error="skip") for size in (999, 1 << 22)]
    assert results[0] == results[1] == records[: len(results[0])]
    assert len(results[0]) > 30_000
