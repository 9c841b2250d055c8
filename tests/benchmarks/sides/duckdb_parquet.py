"""DuckDB on Parquet, giving Arrow."""

from importlib.resources import files

import duckdb
import pyarrow.dataset  # noqa: F401 (DuckDB imports it with its first Arrow result)

from tests.benchmarks.jobs.parquet import CHOSEN, FIRST_ID, LAST_ID

# Like an import, loading the S3 reader is paid once in a process.
database = duckdb.connect(config={"autoinstall_known_extensions": False})
database.load_extension(str(next(files("duckdb_extension_httpfs").rglob("*.duckdb_extension"))))


def query(setting, columns="*", condition="true"):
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
    url = f"s3://data/{setting.prefix}*.parquet"
    return database.execute(f"select {columns} from read_parquet(?) where {condition}", [url])


def deliver(result, rows, tally):
    for batch in result.to_arrow_reader(rows):
        tally.add(batch)


def groups(setting, tally):
    deliver(query(setting), 20_000, tally)


def chosen_columns(setting, tally):
    deliver(query(setting, ", ".join(CHOSEN)), 21_000, tally)


def huge(setting, tally):
    deliver(query(setting), 160_000, tally)


def id_range(setting, tally):
    tally.add(query(setting, condition=f"id between {FIRST_ID} and {LAST_ID}").to_arrow_table())
