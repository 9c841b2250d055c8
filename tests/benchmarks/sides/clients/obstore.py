"""obstore. Its reads run on its own threads, and need no task."""

import datetime  # noqa: F401  (obstore would import it on the clock)
from contextlib import asynccontextmanager

import obstore
from obstore.store import S3Store

from tests.benchmarks.sides.clients import Client


def store_of(setting):
    options = setting.storage_options
    return S3Store(
        "data",
        endpoint=options["endpoint_url"],
        access_key_id=options["key"],
        secret_access_key=options["secret"],
        region=options["region_name"],
        client_options={"allow_http": True},
    )


@asynccontextmanager
async def connect(setting):
    store = store_of(setting)

    async def pages(prefix):
        async for page in obstore.list(store, prefix, chunk_size=1000):
            yield [(entry["path"], entry["size"]) for entry in page]

    def read(key, start, stop):
        return obstore.get_range_async(store, key, start=start, end=stop)

    yield Client(pages, read)
