"""pyarrow's own readers of Parquet."""

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyarrow.fs import S3FileSystem, ensure_s3_initialized

from tests.benchmarks.jobs.parquet import CHOSEN, FIRST_ID, LAST_ID, has_low_score

ensure_s3_initialized()  # Like an import, this is paid once in a process.


def scan(setting, **choices):
    options = setting.storage_options
    pa.set_io_thread_count(setting.threads)
    store = S3FileSystem(
        access_key=options["key"],
        secret_key=options["secret"],
        region=options["region_name"],
        endpoint_override=options["endpoint_url"],
    )
    dataset = ds.dataset(f"data/{setting.prefix}", format="parquet", filesystem=store)
    return dataset.scanner(
        batch_size=1 << 20,  # More than any row group has, so that each is one batch.
        fragment_readahead=setting.window,
        batch_readahead=setting.batches,
        fragment_scan_options=ds.ParquetFragmentScanOptions(pre_buffer=True),
        **choices,
    )


def groups(setting, tally, columns=None):
    for batch in scan(setting, columns=columns).to_batches():
        tally.add(batch)


def id_range(setting, tally):
    ids = ds.field("id")
    tally.add(scan(setting, filter=(ids >= FIRST_ID) & (ids <= LAST_ID)).to_table())


def low_scores(setting, tally):
    rows = (row for batch in scan(setting).to_batches() for row in batch.to_pylist())
    tally.add_all(filter(has_low_score, rows), setting.batch)


def chosen_columns(setting, tally):
    groups(setting, tally, CHOSEN)


def records(setting, tally):
    for path in sorted(setting.folder.iterdir()):
        with pq.ParquetFile(path) as file:
            for batch in file.iter_batches(setting.batches * setting.batch):
                for start in range(0, len(batch), setting.batch):
                    tally.add(batch.slice(start, setting.batch).to_pylist())
