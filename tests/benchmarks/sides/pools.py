"""Plain pools over whole shards, and plain tasks. They keep no state and bound no memory."""

import asyncio
import datetime  # noqa: F401  (obstore would import it on the clock)
import multiprocessing.pool
import multiprocessing.popen_fork
import multiprocessing.queues
import multiprocessing.synchronize
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain

import msgspec
import obstore
from isal import isal_zlib

from tests.benchmarks.sides.clients.obstore import store_of
from tests.benchmarks.sides.cutting import PIECE
from tests.benchmarks.sides.functions import count_words
from tests.benchmarks.sides.gzip_jsonl import GZIP
from tests.benchmarks.sides.model import CONCURRENCY, call
from tests.benchmarks.sides.pictures import resize

TAR_BLOCK = 512

_store = None  # Of a worker process.


def listed(store, setting):
    return [(each["path"], each["size"]) for each in obstore.list(store, setting.prefix).collect()]


def fetch(store, shard):
    key, size = shard
    return obstore.get_range(store, key, start=0, end=size)


def documents(store, shard):
    text = isal_zlib.decompress(fetch(store, shard), GZIP, 3 * shard[1])
    view, start, decoder = memoryview(text), 0, msgspec.json.Decoder()
    while start < len(text):
        stop = text.find(b"\n", start + PIECE) + 1 or len(text)
        yield from decoder.decode_lines(view[start:stop])
        start = stop


def connect_worker(setting):
    global _store
    _store = store_of(setting)


def words_of_shard(shard):
    return list(map(count_words, documents(_store, shard)))


def words(setting, tally):
    """The processes are forked, which is the fastest start, before obstore has any thread."""
    with multiprocessing.get_context("fork").Pool(
        setting.workers, connect_worker, [setting]
    ) as pool:
        results = pool.imap(words_of_shard, listed(store_of(setting), setting))
        tally.add_all(chain.from_iterable(results), setting.batch)


def pictures_of_shard(store, shard):
    """It reads only each header's name, size and type, which is far faster than `tarfile`."""
    tar, start, results = memoryview(fetch(store, shard)), 0, []
    while (header := bytes(tar[start : start + TAR_BLOCK]))[0]:
        start, size = start + TAR_BLOCK, int(header[124:135], 8)
        if header[156:157] == b"0":
            key = header[: header.index(b".")].decode()
            results.append(resize({"__key__": key, "jpg": tar[start : start + size]}))
        start += size + -size % TAR_BLOCK
    return results


def pictures(setting, tally):
    store = store_of(setting)
    with ThreadPoolExecutor(setting.workers) as pool:
        results = pool.map(partial(pictures_of_shard, store), listed(store, setting))
        tally.add_all(chain.from_iterable(results), setting.batch)


async def calls(setting, tally):
    async def work():
        for document in waiting:
            results.append(await call(document))

    store, results = store_of(setting), []
    waiting = chain.from_iterable(map(partial(documents, store), listed(store, setting)))
    await asyncio.gather(*[work() for _ in range(CONCURRENCY)])
    tally.add_all(sorted(results), setting.batch)
