"""One timed process of the `caching` benchmark. It starts when its standard input closes."""

import asyncio
import base64
import importlib
import json
import random
import sys
import time
from itertools import cycle, islice

from tests.benchmarks.job import BATCH, Tally
from tests.benchmarks.run import peak_memory

LINE = 1000


def batches(size):
    """Lines of `size` bytes in all. They repeat, so that making them costs no time or memory."""
    draw = random.Random(0)
    lines = [base64.b64encode(draw.randbytes(LINE))[: LINE - 1] + b"\n" for _ in range(5003)]
    stream = islice(cycle(lines), size // LINE)
    return iter(lambda: list(islice(stream, BATCH)), [])


def read(url, storage_options=None, cache=None):
    import aioshard

    importlib.import_module("tests.benchmarks.sides.aioshard")
    options = {"format": "byte_lines", "storage_options": storage_options, "cache": cache}

    async def work():
        tally = Tally()
        async with aioshard.open(url, **options) as reader:
            async for batch in reader.batches(BATCH):
                tally.add(batch)
        return tally.result()

    return lambda: asyncio.run(work())


def write(url, size, storage_options):
    import aioshard

    for name in "tests.benchmarks.sides.aioshard", "aiobotocore.session", "aiohttp":
        importlib.import_module(name)
    source = batches(size)

    async def work():
        options = {"format": "byte_lines", "storage_options": storage_options}
        async with aioshard.create(url, **options) as writer:
            for batch in source:
                await writer.write_many(batch)

    return lambda: asyncio.run(work())


def write_with_smart_open(url, size, storage_options, part_size, checksums):
    import boto3
    import smart_open
    from botocore.config import Config

    source = batches(size)

    def work():
        client = boto3.client(
            "s3",
            endpoint_url=storage_options["endpoint_url"],
            aws_access_key_id=storage_options["key"],
            aws_secret_access_key=storage_options["secret"],
            region_name=storage_options["region_name"],
            config=Config(
                request_checksum_calculation=checksums, s3={"payload_signing_enabled": False}
            ),
        )
        parameters = {"client": client, "part_size": part_size}
        with smart_open.open(url, "wb", transport_params=parameters) as file:
            for batch in source:
                file.write(b"".join(batch))

    return work


def main(sides):
    work = sides[sys.argv[1]](**json.loads(sys.argv[2]))
    print("ready", flush=True)
    sys.stdin.read()
    began = time.perf_counter()
    result = work()
    seconds = time.perf_counter() - began
    print(json.dumps({"seconds": seconds, "megabytes": peak_memory() / 1e6, "result": result}))


if __name__ == "__main__":
    main(globals())
