"""DuckDB on CSV and JSON Lines, giving Arrow."""

from importlib.resources import files

import duckdb
import pyarrow.dataset  # noqa: F401 (DuckDB imports it with its first Arrow result)

from tests.benchmarks.jobs.text_arrow import ROWS, TEXT, TYPES, deliver

KINDS = {int: "BIGINT", float: "DOUBLE", str: "VARCHAR"}

# Like an import, loading the S3 reader is paid once in a process.
database = duckdb.connect(config={"autoinstall_known_extensions": False})
database.load_extension(str(next(files("duckdb_extension_httpfs").rglob("*.duckdb_extension"))))


def scan(setting, tally, call, types):
    options = setting.storage_options
    database.execute(f"set threads = {setting.threads}")
    database.execute(
        "create secret (type s3, key_id ?, secret ?, region ?, endpoint ?, use_ssl false, "
        "url_style 'path')",
        [
            *(options[name] for name in ("key", "secret", "region_name")),
            options["endpoint_url"].removeprefix("http://"),
        ],
    )
    columns = {name: KINDS[kind] for name, kind in types.items()}
    result = database.execute(f"from {call}", [f"s3://data/{setting.prefix}visits-*", columns])
    deliver(result.to_arrow_reader(ROWS), tally)


def csv_text(setting, tally, types=TEXT):
    scan(setting, tally, "read_csv(?, columns=?, header=true, auto_detect=false)", types)


def csv_typed(setting, tally):
    csv_text(setting, tally, TYPES)


def jsonl(setting, tally):
    scan(setting, tally, "read_ndjson(?, columns=?)", TYPES)
