"""Polars' streaming engine on Parquet. Its frames are checked as they are, with no conversion."""

import os

import polars as pl

from tests.benchmarks.jobs.parquet import CHOSEN, FIRST_ID, LAST_ID


def scan(setting):
    options = setting.storage_options
    os.environ["POLARS_ROW_GROUP_PREFETCH_SIZE"] = str(setting.window)
    os.environ["POLARS_CONCURRENCY_BUDGET"] = str(setting.window)
    store = {
        "aws_access_key_id": options["key"],
        "aws_secret_access_key": options["secret"],
        "aws_region": options["region_name"],
        "aws_endpoint_url": options["endpoint_url"],
        "aws_allow_http": "true",
    }
    url = f"s3://data/{setting.prefix}*.parquet"
    return pl.scan_parquet(url, storage_options=store, credential_provider=None)


def deliver(query, rows, tally):
    for frame in query.collect_batches(chunk_size=rows):
        tally.add(frame)


def groups(setting, tally):
    deliver(scan(setting), 20_000, tally)


def chosen_columns(setting, tally):
    deliver(scan(setting).select(CHOSEN), 21_000, tally)


def huge(setting, tally):
    deliver(scan(setting), 160_000, tally)


def id_range(setting, tally):
    tally.add(scan(setting).filter(pl.col("id").is_between(FIRST_ID, LAST_ID)).collect())
