"""`pyarrow.dataset` on CSV and JSON Lines. `part` is the size of its blocks."""

import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow import csv, json
from pyarrow.fs import S3FileSystem, ensure_s3_initialized

from tests.benchmarks.jobs.text_arrow import TEXT, TYPES, deliver

ensure_s3_initialized()  # Like an import, this is paid once in a process.

KINDS = {int: pa.int64(), float: pa.float64(), str: pa.string()}


def scan(setting, tally, format, types):
    options = setting.storage_options
    pa.set_io_thread_count(setting.threads)
    store = S3FileSystem(
        access_key=options["key"],
        secret_key=options["secret"],
        region=options["region_name"],
        endpoint_override=options["endpoint_url"],
    )
    schema = pa.schema({name: KINDS[kind] for name, kind in types.items()})
    dataset = ds.dataset(f"data/{setting.prefix}", schema, format, store)
    deliver(dataset.to_batches(batch_size=1 << 20, fragment_readahead=setting.window), tally)


def csv_text(setting, tally, types=TEXT):
    format = ds.CsvFileFormat(read_options=csv.ReadOptions(block_size=setting.part))
    scan(setting, tally, format, types)


def csv_typed(setting, tally):
    csv_text(setting, tally, TYPES)


def jsonl(setting, tally):
    format = ds.JsonFileFormat(read_options=json.ReadOptions(block_size=setting.part))
    scan(setting, tally, format, TYPES)
