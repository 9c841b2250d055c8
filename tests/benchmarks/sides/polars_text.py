"""Polars' streaming engine on CSV and JSON Lines. Its frames are checked with no conversion."""

import os

import polars as pl

from tests.benchmarks.jobs.text_arrow import TEXT, TYPES, deliver

KINDS = {int: pl.Int64, float: pl.Float64, str: pl.String}


def scan(setting, tally, function, types):
    options = setting.storage_options
    os.environ["POLARS_CONCURRENCY_BUDGET"] = str(setting.window)
    os.environ["POLARS_MAX_CONCURRENT_SCANS"] = str(setting.window)
    if setting.batches:  # Otherwise Polars chooses how many files and chunks it fetches ahead.
        for name in (
            "NUM_READERS_PRE_INIT",
            "CSV_CHUNK_PREFETCH_LIMIT",
            "NDJSON_CHUNK_PREFETCH_LIMIT",
        ):
            os.environ[f"POLARS_{name}"] = str(setting.batches)
    store = {
        "aws_access_key_id": options["key"],
        "aws_secret_access_key": options["secret"],
        "aws_region": options["region_name"],
        "aws_endpoint_url": options["endpoint_url"],
        "aws_allow_http": "true",
    }
    query = function(
        f"s3://data/{setting.prefix}visits-*",
        schema={name: KINDS[kind] for name, kind in types.items()},
        storage_options=store,
        credential_provider=None,
    )
    deliver(query.collect_batches(), tally)


def csv_text(setting, tally):
    scan(setting, tally, pl.scan_csv, TEXT)


def csv_typed(setting, tally):
    scan(setting, tally, pl.scan_csv, TYPES)


def jsonl(setting, tally):
    scan(setting, tally, pl.scan_ndjson, TYPES)
