"""Files from each format's real writer."""

import random

import pytest

from tests.conftest import GOLDEN
from tests.support import DATA, digest, expected, read, read_bytes

pytestmark = pytest.mark.anyio


def entries(folder):
    return [
        entry
        for entry in (expected(folder) if folder.is_dir() else [])
        if entry["format"] in ("lines", "tsv") and entry["compression"] in (None, "gzip", "zstd")
    ]


def check(entry, records):
    assert len(records) == entry["records"]
    if entry["format"] == "tsv":
        records = ["\t".join(row) for row in records]
    assert digest(records) == entry["sha256"]


@pytest.mark.parametrize("entry", entries(DATA), ids=lambda entry: entry["path"])
async def test_the_copies_that_a_plain_clone_has(entry):
    check(entry, await read(DATA / entry["path"]))


async def test_the_golden_folder_has_entries(golden):
    assert len(entries(golden)) > len(entries(DATA))


@pytest.mark.parametrize("entry", entries(GOLDEN), ids=lambda entry: entry["path"])
async def test_whole_byte_by_byte_and_in_random_chunks(entry):
    data, draw = (GOLDEN / entry["path"]).read_bytes(), random.Random(0)
    for sizes in (1 << 30, 1, iter(lambda: draw.randint(1, 3000), None)):
        check(entry, await read_bytes(entry["path"], data, sizes))
