"""One timed process of the `parquet_out` benchmark."""

import asyncio
import importlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tests.benchmarks.sides.caching import main

ROWS = 100_000


def batches(count):
    """An ascending id, three strings and a float. All but the id repeat, so they cost no time."""
    draw = np.random.default_rng(0)
    letters = draw.integers(ord("a"), ord("z") + 1, 32 * ROWS, np.uint8)
    columns = {
        "user": pa.array(f"user-{number}" for number in draw.integers(0, 10**6, ROWS)),
        "place": pa.array(f"Town {number}, North" for number in draw.integers(0, 1000, ROWS)),
        "text": pa.array(letters.view("S32")).cast(pa.string()),
        "score": pa.array(draw.random(ROWS)),
    }
    ids = pa.array(np.arange(ROWS))
    return (pa.record_batch({"id": pc.add(ids, n * ROWS), **columns}) for n in range(count))


def write(folder, count, storage_options, name, max_size):
    import aioshard

    for module in "aioshard.writing.staging", "pyarrow.parquet", "aiobotocore.session", "aiohttp":
        importlib.import_module(module)
    importlib.import_module("tests.benchmarks.sides.aioshard")
    source = batches(count)

    async def work():
        options = {"max_size": max_size, "storage_options": storage_options}
        async with aioshard.create(f"s3://{folder}/{name}", **options) as writer:
            await writer.write_many(source)

    return lambda: asyncio.run(work())


def write_dataset(folder, count, storage_options, file_rows, threads):
    import pyarrow.dataset as ds
    from pyarrow.fs import S3FileSystem, ensure_s3_initialized

    ensure_s3_initialized()
    pa.set_io_thread_count(threads)
    schema, source = next(batches(1)).schema, batches(count)

    def work():
        ds.write_dataset(
            source,
            folder,
            schema=schema,
            format="parquet",
            file_options=ds.ParquetFileFormat().make_write_options(compression="zstd"),
            filesystem=S3FileSystem(
                access_key=storage_options["key"],
                secret_key=storage_options["secret"],
                region=storage_options["region_name"],
                endpoint_override=storage_options["endpoint_url"],
            ),
            max_rows_per_file=file_rows,
            max_rows_per_group=ROWS,
            create_dir=False,
            existing_data_behavior="overwrite_or_ignore",
        )

    return work


if __name__ == "__main__":
    main(globals())
