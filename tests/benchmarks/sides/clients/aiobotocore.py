"""aiobotocore, with a connection for each slot and without the checks that can be turned off."""

import asyncio
import concurrent.futures.thread  # noqa: F401
import encodings.idna  # noqa: F401  (both would be imported on the clock)
from contextlib import asynccontextmanager
from functools import partial

from aiobotocore.config import AioConfig
from aiobotocore.session import AioSession

from tests.benchmarks.sides.clients import Client


def tuning(setting):
    return {
        "max_pool_connections": setting.window + 1,
        "parameter_validation": False,
        "response_checksum_validation": "when_required",
    }


def lean_session():
    session = AioSession()
    # Parsing the dates is most of the work in a listing, and nothing here needs them.
    session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
    return session


async def pages(s3, prefix):
    async for page in s3.get_paginator("list_objects_v2").paginate(Bucket="data", Prefix=prefix):
        yield [(entry["Key"], entry["Size"]) for entry in page.get("Contents", ())]


@asynccontextmanager
async def connect(setting):
    async def read(key, start, stop):
        reply = await s3.get_object(Bucket="data", Key=key, Range=f"bytes={start}-{stop - 1}")
        return await reply["Body"].read()

    options = setting.storage_options
    async with lean_session().create_client(
        "s3",
        endpoint_url=options["endpoint_url"],
        aws_access_key_id=options["key"],
        aws_secret_access_key=options["secret"],
        region_name=options["region_name"],
        verify=options.get("verify"),
        config=AioConfig(**tuning(setting)),
    ) as s3:
        yield Client(partial(pages, s3), lambda *span: asyncio.create_task(read(*span)))
