"""smart_open's plain loop: one shard after another, on one client."""

import encodings.idna  # noqa: F401  (this and boto3.s3.inject would be imported on the clock)
import json
from itertools import chain

import boto3
import boto3.s3.inject
import smart_open


def files(setting):
    options = setting.storage_options
    s3 = boto3.client(
        "s3",
        endpoint_url=options["endpoint_url"],
        aws_access_key_id=options["key"],
        aws_secret_access_key=options["secret"],
        region_name=options["region_name"],
        verify=options.get("verify"),
    )
    for page in s3.get_paginator("list_objects_v2").paginate(Bucket="data", Prefix=setting.prefix):
        for entry in page.get("Contents", ()):
            url = f"s3://data/{entry['Key']}"
            with smart_open.open(url, "rb", transport_params={"client": s3}) as file:
                yield file


def lines(setting, tally):
    tally.add_all(chain.from_iterable(files(setting)), setting.batch)


def jsonl(setting, tally):
    tally.add_all(map(json.loads, chain.from_iterable(files(setting))), setting.batch)
