"""What an installed aioshard must do. `release.py` runs one job in each clean environment."""

import asyncio
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import aioshard
from aioshard.testing import FarStore

RECORDS = [{"id": number} for number in range(5000)]
SPEC = "train@8.jsonl.gz"


def count(*arguments):
    program = Path(sys.executable).with_name("aioshard")
    return subprocess.run([program, "count", *arguments], capture_output=True, text=True)


def without_extras(folder):
    local = count(folder / SPEC)
    assert (local.returncode, local.stdout) == (0, "5000\n"), local
    with FarStore(folder) as store:
        remote = count(store.url, "-o", f"endpoint_url={store.endpoint}", "-o", "anon=true")
    assert remote.returncode == 1, remote
    assert "[s3]" in remote.stderr, remote


def main_job(folder):
    """Shuffled batches from a faulty store, stopped at a checkpoint and resumed."""

    async def read(store):
        spec = f"{store.url.rstrip('/')}/{SPEC}"
        options = {"shuffle": True, "seed": 1, "storage_options": store.storage_options}
        async with aioshard.open(spec, **options) as reader:
            records = await anext(reader.batches(256))
            state = json.loads(json.dumps(reader.state_dict()))
        async with aioshard.open(spec, state=state, **options) as reader:
            async for batch in reader.batches(256):
                records += batch
        return records

    with FarStore(folder, first_byte=0.01) as store:
        store.inject("cut", times=3)
        records = asyncio.run(read(store))
    assert records != RECORDS
    assert sorted(records, key=lambda record: record["id"]) == RECORDS


if __name__ == "__main__":
    package = Path(aioshard.__file__).parent
    assert package.is_relative_to(sys.prefix), f"{package} is not the installed one"
    assert (package / "py.typed").exists()
    with tempfile.TemporaryDirectory() as folder:
        with aioshard.sync.create(f"{folder}/{SPEC}") as writer:
            writer.write_many(RECORDS)
        {"without_extras": without_extras, "main_job": main_job}[sys.argv[1]](Path(folder))
