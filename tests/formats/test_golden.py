"""Files from each format's real writer."""

import random
import tarfile

import pytest

from tests.conftest import GOLDEN
from tests.support import DATA, Memory, digest, expected, read

pytestmark = pytest.mark.anyio

ROW_FORMATS = ("lines", "tsv", "recordio", "tfrecord", "tar")


class Eager(Memory):
    async def before_chunk(self, shard, offset):
        """A turn of the loop for every byte would take most of these tests' time."""
        if offset < 2000:
            await super().before_chunk(shard, offset)


def entries(folder):
    found = expected(folder) if folder.is_dir() else []
    return [entry for entry in found if entry["format"] in ROW_FORMATS]


def options_for(entry):
    """GNU tar's files end with a hard link, which WebDataset drops and we report."""
    return {"on_error": "skip"} if "gnutar" in entry["path"] else {}


def check(entry, records):
    if "sub/" in entry.get("keys", ()):  # WebDataset takes macOS's `._e.txt` for a sample.
        folder = DATA if (DATA / entry["path"]).exists() else GOLDEN
        with tarfile.open(folder / entry["path"]) as tar:
            sample = {"__key__": "sub/", "_e.txt": tar.extractfile("sub/._e.txt").read()}
        records.insert(entry["keys"].index("sub/"), sample)
    assert len(records) == entry["records"]
    if entry["format"] == "tar":
        assert [sample.pop("__key__") for sample in records] == entry["keys"]
        assert [list(sample) for sample in records] == entry["fields"]
        members = [data for sample in records for data in sample.values()]
        assert digest(members) == entry["members_sha256"]
        return
    if entry["format"] == "tsv":
        records = ["\t".join(row) for row in records]
    assert digest(records) == entry["sha256"]


@pytest.mark.parametrize("entry", entries(DATA), ids=lambda entry: entry["path"])
async def test_the_copies_that_a_plain_clone_has(entry):
    check(entry, await read(DATA / entry["path"], **options_for(entry)))


async def test_both_folders_have_every_binary_format(golden):
    for folder in DATA, golden:
        assert {entry["format"] for entry in entries(folder)} >= {"recordio", "tfrecord", "tar"}


@pytest.mark.parametrize("entry", entries(GOLDEN), ids=lambda entry: entry["path"])
async def test_whole_byte_by_byte_and_in_random_chunks(entry):
    data, draw = (GOLDEN / entry["path"]).read_bytes(), random.Random(0)
    for sizes in (1 << 30, 1, iter(lambda: draw.randint(1, 3000), None)):
        store = Eager({entry["path"]: data}, sizes)
        check(entry, await read(f"mem://{entry['path']}", **store.options, **options_for(entry)))
