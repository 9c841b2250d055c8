"""Folders as people have them: with descriptions, several formats, splits and missing shards."""

import gzip
import io
import json
import logging
import pickle
import re
import subprocess
import warnings

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import aioshard
from aioshard import SpecError, StateError, sync
from aioshard.formats import Csv
from tests.formats.framing import END_MARKER, member
from tests.support import DATA, Memory, python


def parquet(*ids):
    pq.write_table(pa.table({"id": ids}), buffer := io.BytesIO())
    return buffer.getvalue()


def tar(key):
    return member(f"{key}.jpg", b"image") + END_MARKER


def fill(folder, files):
    """Write the files. Without contents, each holds its own name."""
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(
            files[name] if isinstance(files, dict) else f"{name}\n".encode()
        )
    return folder


def names(spec, **options):
    return [shard.name for shard in sync.ls(spec, **options)]


@pytest.mark.parametrize(
    ("data", "descriptions"),
    [
        (
            "data/train-00000-of-00001-ab12.parquet",
            "README.md LICENSE corpus.py dataset_infos.json assets/plot.png data/README.md",
        ),
        ("data-00000-of-00001.arrow", "state.json dataset_info.json cache-0123456789abcdef.arrow"),
        (
            "3.0.1/mnist-train.tfrecord-00000-of-00001",
            "3.0.1/dataset_info.json 3.0.1/features.json 3.0.1/label.labels.txt "
            "3.0.1/image.image.json 3.0.1/LICENSE",
        ),
        ("00000.parquet 00000.tar", "00000_stats.json 00000.tar.md5"),
        ("a.jsonl b.jsonl", "metadata.json readme.txt SHA256SUMS run.sh LICENSE-MIT"),
        ("a.txt b.txt", "README.txt Licence.md checksums.txt download.sh meta.json"),
        ("en/part-0.gz en/part-1.gz", "en/README corpus.py"),
        ("part-0.json part-1.json", "metadata.json README.md"),
        ("city.json config.json state.json", "README.md dataset_info.json"),
        ("a/metadata.json b/metadata.json", "README.md"),
        ("a.txt b.md c.py p/README.md p/LICENSE p/config.json", "README.md"),
        ("1.txt 2.txt project/README.md", ""),
        ("README.md a.md b.md", ""),
        ("a.py b.py build.py", "LICENSE"),
        ("a.py b.py package.json", ""),
        ("README.md", ""),
        ("authors.txt changes.txt license_plates.txt readme-1.txt train.labels.txt", ""),
        ("a.csv license.csv metadata.csv README_2020.csv", ""),
        ("0.jpg 1.jpg metadata.csv", ""),
        ("a.parquet train.json", ""),
    ],
)
def test_what_a_folder_passes_over(tmp_path, data, descriptions):
    everything = sorted([*data.split(), *descriptions.split()])
    fill(tmp_path, everything)
    store = Memory({f"d/{name}": b"x" for name in everything})
    assert names(tmp_path) == names("mem://d/", **store.options) == sorted(data.split())
    assert names(f"{tmp_path}/**/*") == everything
    assert list(sync.open(tmp_path, format="whole")) == [f"{n}\n".encode() for n in everything]


@pytest.fixture
def corpus(tmp_path):
    files = {"README.md": b"about\nit\n", "a.txt": b"1\n2\n", "b.txt": b"3\n4\n"}
    return fill(tmp_path / "corpus", files)


def test_what_is_named_is_read_though_its_folder_is_too(corpus):
    for spec in [corpus, corpus / "README.md"], f"{corpus},{corpus}/*.md", [corpus, f"{corpus}/*"]:
        assert list(sync.open(spec)) == ["about", "it", "1", "2", "3", "4"]


def test_a_glob_for_folders_passes_over_however_it_is_listed(tmp_path):
    fill(tmp_path, [f"{n}/s/{name}" for n in range(2) for name in ("README", "a.txt")])
    for pattern in "*/s/", "**/s/":
        assert names(f"{tmp_path}/{pattern}") == ["0/s/a.txt", "1/s/a.txt"]


def test_every_entry_point_passes_over_and_tells(corpus, caplog):
    with caplog.at_level(logging.INFO, "aioshard"):
        assert list(sync.open(corpus)) == list("1234")
    assert caplog.messages == [f"passed over {corpus}/README.md"]
    assert sync.build_index(corpus) == [f"{corpus}/a.lineidx", f"{corpus}/b.lineidx"]
    with sync.open_indexed(corpus) as table:
        assert table.get_many(range(len(table))) == list("1234")
    script = "from aioshard.cli.run import main; main()"
    done = subprocess.run(python(script, "ls", corpus), capture_output=True, text=True, check=True)
    assert done.stdout.split() == [f"{corpus}/a.txt", f"{corpus}/b.txt"]
    assert f"passed over {corpus}/README.md" in done.stderr


def state_after_one(reader):
    with reader:
        next(reader)
        return json.loads(json.dumps(reader.state_dict()))


def test_a_state_that_counted_a_description_resumes_with_it(corpus):
    everything, rest = f"{corpus}/*", ["it", "1", "2", "3", "4"]  # As 0.1.0 listed the folder.
    state = state_after_one(sync.open(everything))
    for spec in corpus, pickle.loads(pickle.dumps(sync.ls(corpus))):
        assert list(sync.open(spec, state=state)) == rest
    assert (
        list(sync.open(corpus, state=state_after_one(sync.open(corpus, state=state)))) == rest[1:]
    )
    mixed = state_after_one(sync.mix([sync.open(everything)], [1]))
    assert list(sync.mix([sync.open(corpus)], [1], state=mixed)) == rest
    sync.build_index(everything)
    with sync.open_indexed(everything) as old, sync.open_indexed(corpus) as new:
        assert list(new.reader(state=state_after_one(old.reader()))) == rest
    (corpus / "b.txt").unlink()
    with pytest.raises(StateError, match="other data"):
        list(sync.open(corpus, state=state))


MIXED = {
    "0.tar": tar("k"),
    "0.parquet": parquet(7),
    "sub/0.jsonl.gz": gzip.compress(b'{"a": 1}\n'),
    "1.jsonl": b'{"a": 0}\n',
    "0.csv": b"x,y\n1,2\n",
    "notes.txt": b"some words\n",
    "README.txt": b"about\n",
}
RECORDS = {
    "tar": [{"__key__": "k", "jpg": b"image"}],
    "parquet": [{"id": 7}],
    "jsonl": [{"a": 0}, {"a": 1}],
    "csv": [{"x": "1", "y": "2"}],
}


@pytest.mark.parametrize("format", RECORDS)
def test_format_takes_its_own_files(tmp_path, format):
    assert list(sync.open(fill(tmp_path, MIXED), format=format)) == RECORDS[format]
    with pytest.raises(aioshard.AioshardError):
        list(sync.open(f"{tmp_path}/**/*", format=format))


@pytest.mark.parametrize(
    ("format", "files"),
    [
        ("jsonl", {"a.jsonl": b"1\n", "b.txt": b"2\n"}),
        ("text", {"a.txt": b"1\n", "b.csv": b"2\n"}),
        ("tar", {"a.tar": tar("a"), "b.txt": tar("b")}),
        (Csv(delimiter="\t"), {"a.csv": b"x\ty\n1\t2\n", "b.tsv": b"x\ty\n3\t4\n"}),
    ],
)
def test_format_still_reads_the_files_that_it_can(tmp_path, format, files):
    assert len(list(sync.open(fill(tmp_path, files), format=format))) == 2


def test_a_damaged_shard_is_not_taken_for_another_format(tmp_path):
    for name in "b.tar", "b":
        with pytest.raises(aioshard.CorruptError):
            list(
                sync.open(
                    fill(tmp_path / name, {"a.tar": tar("a"), name: b"?" * 999}), format="tar"
                )
            )


@pytest.mark.parametrize(
    "folder", ["d", "run[1]", "a,b", "{x,y} *?", "a@3", "[a],b/c[1]/{d", "a::b"]
)
@pytest.mark.parametrize("other", ["0.tar", "notes.txt", "0.parquet"])
def test_the_globs_in_the_error_for_a_mix_work(tmp_path, folder, other):
    files = {name: MIXED[name] for name in (other, "1.jsonl", "sub/0.jsonl.gz", "README.txt")}
    store = Memory({f"b/{folder}/{name}": data for name, data in files.items()})
    for spec in f"{fill(tmp_path / folder, files)}/", f"mem://b/{folder}/":
        with pytest.raises(SpecError, match="mix formats") as error:
            list(sync.open(spec, **store.options))
        globs = re.findall("'(.*?)'", error.value.reason)
        got = [list(sync.open(glob, **store.options)) for glob in globs]
        assert len(got) == 2
        assert RECORDS["jsonl"] in got
        assert RECORDS.get(other.partition(".")[2], ["some words"]) in got


@pytest.mark.parametrize(
    ("files", "warning"),
    [
        ("train/a.txt test/a.txt validation/a.txt", r"splits \(test, train, validation\)"),
        ("x-train.txt x-val-1.txt", r"splits \(train, validation\)"),
        ("a-00000-of-00004.txt a-00002-of-00004.txt", "a-00001-of-00004 is missing, and 1 more"),
        ("a.txt-1-of-3 a.txt-3-of-3", "a.txt-2-of-3 is missing"),
        ("a-1-of-2.txt a-2-of-2.txt b-0-of-2-ab.txt b-1-of-2-cd.txt", None),
        ("train-0.txt contest.txt values.txt", None),
        ("test_set-train-0.txt test_set-train-1.txt", None),
    ],
)
def test_warnings_about_splits_and_missing_shards(tmp_path, files, warning):
    fill(tmp_path, files.split())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert len(list(sync.open(tmp_path, epochs=2))) == 2 * len(files.split())
        list(sync.open(f"{tmp_path}/**/*"))
    assert [bool(re.search(warning, str(w.message))) for w in caught] == [True] * bool(warning)


def test_folders_that_datasets_wrote():
    folder = DATA / "datasets"
    rows = json.loads((folder / "rows.json").read_text())
    assert list(sync.open(folder / "to_parquet")) == rows["train"]
    assert list(sync.open(folder / "dataset")) == rows["train"]
    assert list(sync.open(folder / "dict/test")) == rows["test"]
    with pytest.warns(UserWarning, match="several splits"):
        assert list(sync.open(folder / "dict")) == rows["test"] + rows["train"]
