"""What a writer needs of Azure and GCS alike."""

import os

import pytest

import aioshard
from aioshard import ChangedError, ExistsError, NotFoundError, SpecError
from tests.sources.test_put import content
from tests.sources.test_s3 import NAMES

pytestmark = pytest.mark.anyio

everywhere = pytest.mark.parametrize("store", ["azure", "gcs", "scripted_gcs"], indirect=True)
PART = os.urandom(1 << 20)


@pytest.fixture
def source(store, source_for):
    return source_for(store.url, store.storage_options)


async def uploaded(source, url, parts):
    upload = await source.begin_upload(url)
    numbers = range(len(parts)) if upload.in_order else reversed(range(len(parts)))
    for number in numbers:
        for _ in range(2):
            last = number == len(parts) - 1
            await upload.put_part(number, number * len(PART), parts[number], last=last)
    return upload


@everywhere
@pytest.mark.parametrize("data", [b"", PART[:70_000] + b"\r\n"], ids=len)
async def test_put_replaces_only_with_overwrite(store, source, data):
    url = f"{store.url}/new/a"
    await source.put(url, data, overwrite=False)
    with pytest.raises(ExistsError):
        await source.put(url, b"second", overwrite=False)
    assert await content(source, url) == data
    await source.put(url, b"third", overwrite=True)
    assert await content(source, url) == b"third"


@everywhere
async def test_names_are_literal_and_can_be_deleted(store, source):
    for name in NAMES:
        await source.put(f"{store.url}/{name}", name.encode(), overwrite=False)
    for _ in range(2):
        await source.delete(f"{store.url}/why?")
    shards = await aioshard.ls(f"{store.url}/", storage_options=store.storage_options)
    assert [shard.name for shard in shards] == sorted(set(NAMES) - {"why?"})
    for url in store.url, f"{store.url}/é/":
        with pytest.raises(SpecError, match="folder"):
            await source.delete(url)


@everywhere
@pytest.mark.parametrize(
    "parts",
    [[PART, PART[::-1], PART[:300_000]], [PART, PART[::-1]], [PART, b""], [b""]],
    ids=["ragged", "even", "empty last", "empty"],
)
async def test_an_upload_shows_only_when_published_and_calls_may_repeat(store, source, parts):
    upload = await uploaded(source, url := f"{store.url}/a b", parts)
    assert (
        await aioshard.ls(f"{store.url}/", missing_ok=True, storage_options=store.storage_options)
        == []
    )
    await upload.publish(overwrite=False)
    await upload.publish(overwrite=False)
    await upload.abort()
    assert await content(source, url) == b"".join(parts)


@everywhere
async def test_an_upload_replaces_only_with_overwrite(store, source):
    store.put("a", b"old")
    upload = await uploaded(source, url := f"{store.url}/a", [PART, b"new"])
    for _ in range(2):
        with pytest.raises(ExistsError):
            await upload.publish(overwrite=False)
    assert await content(source, url) == b"old"
    await upload.publish(overwrite=True)
    assert await content(source, url) == PART + b"new"


@everywhere
async def test_rival_uploads_do_not_mix(store, source):
    url = f"{store.url}/a"
    first, second = [await uploaded(source, url, [PART, tail]) for tail in (b"1", b"2")]
    await first.publish(overwrite=False)
    with pytest.raises(ExistsError):
        await second.publish(overwrite=False)
    assert await content(source, url) == PART + b"1"


@pytest.mark.parametrize("store", ["azure", "scripted_gcs"], indirect=True)
async def test_an_upload_that_a_rival_overtakes_says_so(store, source):
    url = f"{store.url}/a"
    first, second = [await uploaded(source, url, [PART, tail]) for tail in (b"1", b"2")]
    await first.publish(overwrite=True)
    with pytest.raises(ChangedError, match="another writer"):
        await second.publish(overwrite=True)


@everywhere
async def test_an_aborted_upload_leaves_nothing(store, source):
    upload = await uploaded(source, url := f"{store.url}/a", [PART, b"tail"])
    await upload.abort()
    await upload.abort()
    with pytest.raises(NotFoundError):
        await source.stat(url)
