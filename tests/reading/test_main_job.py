"""Real output and a gigabyte of gzip shards, from MinIO, by every way in."""

import base64
import hashlib
import random
import subprocess
import sys

import pytest
from isal import igzip

import aioshard
from tests.support import DATA, digest, expected

pytestmark = pytest.mark.anyio


async def check_every_way_in(spec, options, right):
    by_async, by_sync, by_command = (hashlib.sha256() for _ in range(3))
    async with aioshard.open(spec, storage_options=options) as reader:
        async for batch in reader.batches(1024):
            by_async.update("\n".join([*batch, ""]).encode())
    for line in aioshard.sync.open(spec, format="byte_lines", storage_options=options):
        by_sync.update(line)
    command = [sys.executable, "-m", "aioshard", "cat", spec]
    command += [f"--option={name}={value}" for name, value in options.items()]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        while chunk := process.stdout.read(1 << 20):
            by_command.update(chunk)
    assert process.returncode == 0
    assert [by_async.digest(), by_sync.digest(), by_command.digest()] == [right.digest()] * 3


async def test_spark_output(bucket):
    right = hashlib.sha256()
    for path in (DATA / "lines/spark_job").iterdir():
        bucket.put(f"job/{path.name}", path.read_bytes())
    for entry in expected(DATA):
        if "spark_job" in entry["path"]:
            text = igzip.decompress((DATA / entry["path"]).read_bytes())
            assert digest(text.splitlines()) == entry["sha256"]
            right.update(text)
    for spec in "job", "job/part-*.gz":
        await check_every_way_in(f"{bucket.url}/{spec}", bucket.storage_options, right)


async def test_a_gigabyte_of_gzip_shards(bucket):
    draw, right = random.Random(0), hashlib.sha256()
    pool = [base64.b16encode(draw.randbytes(draw.randint(100, 900))) + b"\n" for _ in range(5000)]
    for number in range(32):
        text = b"".join(draw.choices(pool, k=32_000))
        right.update(text)
        bucket.put(f"part-{number:05}.gz", igzip.compress(text, 1))
    await check_every_way_in(f"{bucket.url}/part-*.gz", bucket.storage_options, right)
