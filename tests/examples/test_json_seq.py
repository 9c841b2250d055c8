"""The example format has every ability of a built-in one, by public names alone."""

import ast
import json
from itertools import chain, islice
from pathlib import Path

import pytest

import aioshard
from aioshard import sync
from examples import json_seq
from examples.json_seq import JsonSeq
from tests.examples.test_examples import run

MIB = 1 << 20
SMALL = [{"n": n, "text": "é\n" * (n % 7)} for n in range(300)]


def stored(records):
    return b"".join(b"\x1e%s\n" % json.dumps(each, indent=1).encode() for each in records)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Just over 24 MiB, the least that makes a piece for each of 4 ranks."""
    path = tmp_path_factory.mktemp("large") / "a.json-seq"
    path.write_bytes(stored({"n": n, "text": "x" * (4000 + n % 99)} for n in range(6200)))
    assert 24 * MIB < path.stat().st_size < 25 * MIB
    return path


def test_it_is_short_and_imports_only_public_names():
    source = Path(json_seq.__file__).read_text()
    assert len(source.splitlines()) < 100
    imports = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ImportFrom)]
    ours = {i.module: {name.name for name in i.names} for i in imports if "aioshard" in i.module}
    assert ours.pop("aioshard") <= set(aioshard.__all__)
    assert ours.pop("aioshard.formats") <= set(aioshard.formats.__all__)
    assert ours == {}


def read_on_four_ranks(spec, **options):
    numbers, fetched = [], 0
    for rank in range(4):
        with sync.open(spec, format=JsonSeq(), rank=rank, world_size=4, **options) as reader:
            numbers.append([record["n"] for record in reader])
            fetched += reader.stats.bytes
    assert all(numbers)
    return sorted(chain(*numbers)), fetched


@pytest.mark.parametrize("shuffle", [False, True])
def test_four_ranks_fetch_a_large_file_about_once(large, shuffle):
    numbers, fetched = read_on_four_ranks(large, shuffle=shuffle)
    assert numbers == list(range(6200))
    assert 1 <= fetched / large.stat().st_size <= 1.1


def test_four_ranks_fetch_four_small_files_once(tmp_path):
    size = sum((tmp_path / f"{n}.json-seq").write_bytes(stored(SMALL[n::4])) for n in range(4))
    assert read_on_four_ranks(tmp_path) == (list(range(300)), size)


def test_resuming_fetches_only_the_rest(large):
    with sync.open(large, format=JsonSeq()) as reader:
        assert len(list(islice(reader, 6190))) == 6190
        state = reader.state_dict()
    with sync.open(large, format=JsonSeq(), state=state) as reader:
        assert [record["n"] for record in reader] == list(range(6190, 6200))
        assert reader.stats.bytes < 64 * 1024


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("name", ["a@2.json-seq", "a@2.json-seq.gz"])
def test_it_resumes_anywhere(tmp_path, name, shuffle):
    with sync.create(tmp_path / name, format=JsonSeq()) as writer:
        writer.write_many(SMALL[:20])
    options = {"format": JsonSeq(), "shuffle": shuffle, "shuffle_buffer": 500}
    with sync.open(tmp_path, **options) as reader:
        steps = [(record, reader.state_dict()) for record in reader]
    records = [record for record, _ in steps]
    assert sorted(records, key=lambda record: record["n"]) == SMALL[:20]
    for done, (_, state) in enumerate(steps, 1):
        assert list(sync.open(tmp_path, state=state, **options)) == records[done:]


def test_a_writer_and_build_index_make_the_same_index(tmp_path):
    with sync.create(tmp_path / "a@2.json-seq", format=JsonSeq(), index=True) as writer:
        writer.write_many(SMALL)
    written = {path: path.read_bytes() for path in tmp_path.glob("*.seqidx")}
    assert [len(data) for data in written.values()] == [150 * 8] * 2
    for path in written:
        path.unlink()
    assert sorted(sync.build_index(tmp_path, format=JsonSeq())) == sorted(map(str, written))
    assert {path: path.read_bytes() for path in written} == written

    # The folder holds the indexes too, and they are not read as data.
    expected = SMALL[::2] + SMALL[1::2]
    assert list(sync.open(tmp_path, format=JsonSeq())) == expected
    assert list(sync.open(f"{tmp_path}/*", format=JsonSeq())) == expected
    with sync.open_indexed(tmp_path, format=JsonSeq(), missing_index="error") as table:
        assert (len(table), table[0], table[-1]) == (300, expected[0], expected[-1])
        assert table.get_many([151, 7]) == [expected[151], expected[7]]
        assert list(table.reader()) == expected
    ranks = [
        list(sync.open(tmp_path, format=JsonSeq(), rank=rank, world_size=7, even="drop"))
        for rank in range(7)
    ]
    assert list(map(len, ranks)) == [300 // 7] * 7


def test_a_row_costs_little_more_than_itself(large, tmp_path):
    [index] = sync.build_index(large, format=JsonSeq(), target=tmp_path / "one.seqidx")
    with sync.open_indexed(large, format=JsonSeq(), index=index, columns=["n"]) as table:
        assert table[3000] == {"n": 3000}
        assert table.stats.bytes < 64 * 1024


def test_overwriting_removes_the_old_index(tmp_path):
    for index in True, False:
        path = tmp_path / "a.json-seq"
        with sync.create(path, format=JsonSeq(), index=index, overwrite=True) as writer:
            writer.write_many(SMALL)
        assert (tmp_path / "a.seqidx").exists() == index


def test_damage_is_reported_at_its_offset(tmp_path):
    (path := tmp_path / "a").write_bytes(b"\x1e1\n\x1e{\n\x1e3\n\x1e44")
    errors = []
    assert list(sync.open(path, format=JsonSeq(), on_error=errors.append)) == [1, 3]
    assert [error.offset for error in errors] == [3, 9]
    with pytest.raises(aioshard.LimitError):
        list(sync.open(path, format=JsonSeq(), max_record=2))


def test_it_runs_as_a_script(tmp_path):
    (tmp_path / "a").write_bytes(stored(SMALL))
    assert run("json_seq.py", tmp_path / "a").stdout == "300 records\n"
