"""obstore for rows, driven for speed: NumPy for the offsets, and a window of merged ranges."""

import asyncio

import numpy as np
import obstore

from tests.benchmarks.sides.obstore import PART, connect


async def list_sizes(store, prefix):
    entries = await obstore.list(store, prefix, chunk_size=1000).collect_async()
    return {entry["path"]: entry["size"] for entry in entries}


async def load_offsets(store, path, size):
    reply = await obstore.get_async(store, path.removesuffix(".tsv") + ".lineidx")
    return np.append(np.fromstring(bytes(await reply.bytes_async()), np.int64, sep="\n"), size)


def merged(paths, offsets, numbers, gap):
    """Each request's path, and the starts, stops and places in the result of its rows."""
    places = np.argsort(numbers)
    ordered = np.asarray(numbers)[places]
    firsts = np.cumsum([0, *(len(each) - 1 for each in offsets)])
    edges = np.searchsorted(ordered, firsts)
    for shard, path in enumerate(paths):
        inside = slice(edges[shard], edges[shard + 1])
        wanted = ordered[inside] - firsts[shard]
        if not len(wanted):
            continue
        starts, stops = offsets[shard][wanted], offsets[shard][wanted + 1]
        apart = (starts[1:] - stops[:-1] > gap) | (np.diff(starts // PART) > 0)
        cuts = (np.flatnonzero(apart) + 1).tolist()
        spans = list(zip(starts.tolist(), stops.tolist(), places[inside].tolist(), strict=True))
        for first, last in zip([0, *cuts], [*cuts, len(spans)], strict=True):
            yield path, spans[first:last]


async def fetch(store, requests, found):
    """One slot of the window. No slot waits for another, so a straggler holds up only its own."""
    for path, spans in requests:
        base = spans[0][0]
        data = memoryview(await obstore.get_range_async(store, path, start=base, end=spans[-1][1]))
        for start, stop, place in spans:
            found[place] = str(data[start - base : stop - base - 1], "utf-8").split("\t")
        del data  # Or every slot would keep its last reply while it waits for the next.


async def rows(setting, tally):
    store = connect(setting)
    sizes = await list_sizes(store, setting.prefix)
    paths = [path for path in sizes if path.endswith(".tsv")]
    offsets = await asyncio.gather(*(load_offsets(store, path, sizes[path]) for path in paths))
    tally.opened()
    for numbers in setting.picks:
        found, requests = [None] * len(numbers), merged(paths, offsets, numbers, setting.gap)
        await asyncio.gather(*(fetch(store, requests, found) for _ in range(setting.window)))
        tally.add(found)


async def one_row(setting, tally):
    """The listing gives the counts, and 16 bytes of one `.8b` file give the row's range."""
    store, [[number]] = connect(setting), setting.picks
    sizes = await list_sizes(store, setting.prefix)
    for index in (path for path in sizes if path.endswith(".8b")):
        if number < sizes[index] // 8:
            break
        number -= sizes[index] // 8
    path = index.removesuffix(".lineidx.8b") + ".tsv"
    pair = await obstore.get_range_async(store, index, start=8 * number, length=16)
    start, stop, *_ = *np.frombuffer(pair, "<u8").tolist(), sizes[path]
    line = await obstore.get_range_async(store, path, start=start, end=stop - 1)
    tally.add([str(line, "utf-8").split("\t")])
