"""Each store's own SDK, fetching a folder's files whole and in order, `window` at a time.

A side imports its SDK and gives the function to time, which hands each file to `take`.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor


def on_threads(get, names, window, take):
    with ThreadPoolExecutor(window) as pool:
        for data in (pool.map if window > 1 else map)(get, sorted(names)):
            take(data)


async def on_tasks(get, names, window, take):
    turn = asyncio.Semaphore(window)

    async def in_turn(name):
        async with turn:
            return await get(name)

    for task in [asyncio.create_task(in_turn(name)) for name in sorted(names)]:
        take(await task)


def widened(session, window):
    """requests keeps only ten connections."""
    from requests.adapters import HTTPAdapter

    session.mount("http://", HTTPAdapter(pool_maxsize=window))
    return session


def azure_threads(place, window):
    from azure.storage.blob import ContainerClient
    from requests import Session

    def run(take):
        session = widened(Session(), window)
        with ContainerClient.from_connection_string(*place, session=session) as client:
            names = client.list_blob_names(name_starts_with="small/")
            on_threads(lambda name: client.download_blob(name).readall(), names, window, take)

    return run


def azure_tasks(place, window):
    import aiohttp
    from azure.storage.blob.aio import ContainerClient

    async def run(take):
        async def get(name):
            return await (await client.download_blob(name)).readall()

        session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        async with ContainerClient.from_connection_string(*place, session=session) as client:
            names = [name async for name in client.list_blob_names(name_starts_with="small/")]
            await on_tasks(get, names, window, take)

    return lambda take: asyncio.run(run(take))


def gcs_threads(place, window):
    from google.auth.credentials import AnonymousCredentials
    from google.cloud.storage import Client

    endpoint, bucket = place

    def run(take):
        client = Client("bench", AnonymousCredentials(), client_options={"api_endpoint": endpoint})
        widened(client._http, window)
        names = [blob.name for blob in client.list_blobs(bucket, prefix="small/")]
        blob = client.bucket(bucket).blob
        on_threads(lambda name: blob(name).download_as_bytes(checksum=None), names, window, take)

    return run


def webhdfs_threads(place, window):
    from hdfs import InsecureClient
    from requests import Session

    def run(take):
        def get(name):
            with client.read(f"/small/{name}") as file:
                return file.read()

        client = InsecureClient(place, "hdfs", session=widened(Session(), window))
        on_threads(get, client.list("/small"), window, take)

    return run


def native_threads(place, window):
    from hdfs_native import Client

    def run(take):
        client = Client(place)
        names = [status.path for status in client.list_status("/small")]
        on_threads(lambda name: client.read(name).read(), names, window, take)

    return run


def native_tasks(place, window):
    from hdfs_native import AsyncClient

    async def run(take):
        async def get(name):
            return await (await client.read(name)).read()

        client = AsyncClient(place)
        names = [status.path async for status in client.list_status("/small")]
        await on_tasks(get, names, window, take)

    return lambda take: asyncio.run(run(take))
