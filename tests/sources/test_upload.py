import asyncio
import errno
import os
import threading

import pytest

import aioshard
from aioshard import AccessError, ExistsError, NotFoundError, SpecError, UnavailableError
from aioshard.runtime.threads import Threads
from aioshard.sources.local import LocalSource
from tests.sources.scripted import LINES, reply, s3_error
from tests.sources.test_put import URL, content, failing, place  # noqa: F401
from tests.sources.test_s3 import options_for

pytestmark = pytest.mark.anyio

PART = 8 << 20
BEGUN = reply(200, b"<R><UploadId>a&amp;b</UploadId></R>")
DONE = reply(200, b"  <CompleteMultipartUploadResult></CompleteMultipartUploadResult>")


@pytest.fixture
def folder(place, source_for):  # noqa: F811
    url, options = place
    return source_for(url, options), url, options


async def one_part(source, url, data=LINES):
    upload = await source.begin_upload(url)
    await upload.put_part(0, 0, data, last=True)
    return upload


async def test_parts_come_in_any_order_and_every_call_may_be_repeated(folder):
    source, root, options = folder
    url, data = f"{root}/new/a b+c", os.urandom(2 * PART + 5)
    upload = await source.begin_upload(url)
    for n in 2, 0, 1, 0:
        await upload.put_part(n, n * PART, data[n * PART : (n + 1) * PART], last=n == 2)
    assert await aioshard.ls(f"{root}/**/*", missing_ok=True, storage_options=options) == []
    await upload.publish(overwrite=False)
    await upload.publish(overwrite=False)
    await upload.abort()
    assert await content(source, url) == data


async def test_the_loser_of_a_race_replaces_nothing_unless_it_may(folder, tmp_path):
    source, url = folder[0], f"{folder[1]}/a"
    first, second, third = [await one_part(source, url, data) for data in (b"1", b"2", b"3")]
    await first.publish(overwrite=False)
    for _ in range(2):
        with pytest.raises(ExistsError):
            await second.publish(overwrite=False)
    await second.abort()
    assert await content(source, url) == b"1"
    await third.publish(overwrite=True)
    assert await content(source, url) == b"3"
    assert not list(tmp_path.glob(".*"))


async def test_an_aborted_upload_is_gone(folder, tmp_path):
    upload = await one_part(folder[0], f"{folder[1]}/a")
    await upload.abort()
    await upload.abort()
    with pytest.raises(NotFoundError):
        await upload.put_part(1, PART, LINES, last=True)
    with pytest.raises(NotFoundError):
        await upload.publish(overwrite=True)
    assert not os.listdir(tmp_path)


async def test_deleting_twice_and_naming_a_folder(folder):
    source, url = folder[0], f"{folder[1]}/a"
    await source.put(url, LINES, overwrite=False)
    await source.delete(url)
    await source.delete(url)
    with pytest.raises(NotFoundError):
        await source.stat(url)
    with pytest.raises(SpecError, match="folder"):
        await source.begin_upload(f"{url}/")


@pytest.mark.parametrize("step", ["makedirs", "pwrite", "fsync"])
async def test_a_step_that_outlives_its_caller_leaves_nothing(tmp_path, monkeypatch, step):
    threads, both, real = Threads(), threading.Barrier(2, timeout=60), getattr(os, step)
    monkeypatch.setattr(os, step, lambda *a, **k: (both.wait(), both.wait(), real(*a, **k))[2])

    async def write():
        upload = await LocalSource({}, threads).begin_upload(f"{tmp_path}/a")
        try:
            await upload.put_part(0, 0, LINES, last=True)
            await upload.publish(overwrite=False)
        finally:
            await upload.abort()

    task = asyncio.create_task(write())
    await threads.run(both.wait)
    task.cancel()
    await asyncio.wait([task])
    both.wait()
    await threads.aclose()
    assert not os.listdir(tmp_path)


async def test_data_that_the_disk_lost_is_not_published_by_a_retry(
    tmp_path, source_for, monkeypatch
):
    upload = await one_part(source_for("/"), f"{tmp_path}/a")
    for fsync in failing(errno.EIO), os.fsync:
        monkeypatch.setattr(os, "fsync", fsync)
        with pytest.raises(UnavailableError, match="Input/output"):
            await upload.publish(overwrite=False)
    assert not (tmp_path / "a").exists()


def scripted(serve, *completions):
    answers = iter([BEGUN, reply(200, etag='"t"'), *completions])
    return serve(lambda _: next(answers))


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (s3_error(200, "InternalError"), UnavailableError),
        (s3_error(200, "PreconditionFailed"), ExistsError),
        (s3_error(200, "InvalidPart"), AccessError),
        (reply(200, b"    "), UnavailableError),
    ],
)
async def test_a_200_is_not_yet_a_success(serve, source_for, answer, error):
    upload = await one_part(source_for(URL, options_for(scripted(serve, answer))), URL)
    with pytest.raises(error):
        await upload.publish(overwrite=False)


async def test_a_conflict_that_ends_the_upload_is_a_taken_name(serve, source_for):
    conflict, gone = s3_error(409, "ConditionalRequestConflict"), s3_error(404, "NoSuchUpload")
    server = scripted(serve, conflict, gone, reply(200))
    upload = await one_part(source_for(URL, options_for(server)), URL)
    for error in UnavailableError, ExistsError:
        with pytest.raises(error):
            await upload.publish(overwrite=False)


async def test_a_part_is_hashed_once_and_options_go_where_they_apply(serve, source_for):
    server = scripted(serve, DONE, reply(204))
    encryption = {"SSECustomerAlgorithm": "AES256", "SSECustomerKey": "k" * 32}
    source = source_for(URL, options_for(server, s3_additional_kwargs=encryption))
    await (await one_part(source, URL)).publish(overwrite=False)
    await source.delete(URL)
    _, part, complete, _ = server.requests
    assert "uploadId=a%26b" in part.target
    assert part.headers["x-amz-content-sha256"] == "UNSIGNED-PAYLOAD"
    assert "content-md5" in part.headers["authorization"]
    assert complete.headers["x-amz-content-sha256"] != "UNSIGNED-PAYLOAD"
    assert complete.headers["if-none-match"] == "*"
    keyed = ["x-amz-server-side-encryption-customer-key" in r.headers for r in server.requests]
    assert keyed == [True, True, True, False]
