"""`verify`, `reshard` and `cache`. Most run in this process: a new one costs half a second."""

import gzip
import json
import os
import shutil
import struct
import subprocess
import sys
import warnings
from codecs import BOM_UTF8
from datetime import datetime
from decimal import Decimal

import pytest

import aioshard
from aioshard.cli import main
from tests.cli.test_cli import COMMAND, output
from tests.servers import need_package
from tests.sources.scripted import ONCE
from tests.support import DATA

ROWS = [b"%d\tvalue %d\n" % (n, n) for n in range(300)]
TSV = b"".join(ROWS)


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """Runs a command in an empty folder, checks its status, and gives all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(warnings, "showwarning", warnings.showwarning)  # `main` replaces it.

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["aioshard", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = "".join(capfd.readouterr())
        assert (ended.value.code or 0) == status, printed
        return printed

    return run


def read(spec, **options):
    return list(aioshard.sync.open(spec, **options))


def write(spec, records, **options):
    with aioshard.sync.create(spec, **options) as writer:
        writer.write_many(records)


def flags(options):
    return [f"--option={name}={value}" for name, value in options.items()]


def problems(cli, *arguments):
    report = json.loads(cli("verify", "--json", *arguments, status=1))
    assert not report["ok"]
    return {os.path.basename(each["index"] or each["url"]): each for each in report["problems"]}


def test_sound_data_and_indexes_pass(cli, tmp_path):
    (tmp_path / "a.tsv").write_bytes(BOM_UTF8 + TSV[:-1])
    (tmp_path / "b.tsv").touch()
    (tmp_path / "c.tsv.gz").write_bytes(gzip.compress(TSV))
    for kind in "lineidx", "lineidx.8b":
        cli("index", "a.tsv", "b.tsv", "--kind", kind)
    assert cli("verify", ".") == "shards: 3, records: 600, indexes: 4, bad: 0\n"


def test_every_bad_shard_is_listed(cli, tmp_path):
    good = b'{"a": 1}\n' * 50
    for name, data in {
        "a.jsonl": good + b"{oops\n" + good,
        "b.jsonl": good,
        "c.jsonl.gz": gzip.compress(good)[:-3],
        "e.jsonl": b"\xff\n",
    }.items():
        (tmp_path / name).write_bytes(data)
    (tmp_path / "d.jsonl").symlink_to("nowhere")
    found = problems(cli, ".")
    assert sorted(found) == ["a.jsonl", "c.jsonl.gz", "d.jsonl", "e.jsonl"]
    assert (found["a.jsonl"]["offset"], found["d.jsonl"]["error"]) == (len(good), "NotFoundError")
    printed = cli("verify", ".", status=1)
    assert f"a.jsonl, offset {len(good)}: " in printed
    assert printed.endswith("bad: 4\n")


def test_missing_members_hide_nothing(cli, tmp_path):
    write("s@4.tfrecord", [b"payload"] * 8)
    names = sorted(os.listdir())
    for name in names[0], names[2]:
        os.remove(name)
    (last := tmp_path / names[3]).write_bytes(last.read_bytes()[:-1] + b"?")
    found = problems(cli, "s@4.tfrecord")
    assert sorted(found) == [names[0], names[2], names[3]]
    assert found[names[3]]["offset"] == 23


def test_a_failing_store_costs_one_shard_and_data_is_read_once(cli, far, monkeypatch):
    for name in "abc":
        (far.folder / f"{name}.tsv").write_bytes(TSV)
    cli("index", far.folder)
    far.inject("503", match="b.tsv")
    options = {"storage_options": far.storage_options, "retry": ONCE, "hedge": False}
    monkeypatch.setattr("aioshard.cli.datasets.client_options", lambda *_: options)
    found = problems(cli, far.url)
    assert {name: each["error"] for name, each in found.items()} == {"b.tsv": "UnavailableError"}
    assert far.stats().bytes_sent == 2 * (len(TSV) + (far.folder / "a.lineidx").stat().st_size)


@pytest.mark.parametrize(
    ("spoil", "row"),
    [
        (lambda starts: [*starts[:100], starts[100] + 1, *starts[101:]], 100),
        (lambda starts: starts[:-2], 298),
        (lambda starts: starts[1:], 0),
        (lambda starts: [], 0),
    ],
)
def test_each_index_is_compared_row_by_row(cli, tmp_path, spoil, row):
    (tmp_path / "a.tsv").write_bytes(TSV)
    starts = [len(b"".join(ROWS[:n])) for n in range(300)]
    wrong = spoil(starts)
    (tmp_path / "a.lineidx").write_text("".join(f"{n}\n" for n in starts))
    (tmp_path / "a.tsv.lineidx").write_text("".join(f"{n}\n" for n in wrong))
    (tmp_path / "a.lineidx.8b").write_bytes(struct.pack(f"<{len(wrong)}Q", *wrong))
    found = {name: each["offset"] for name, each in problems(cli, "a.tsv").items()}
    assert found == {"a.tsv.lineidx": starts[row], "a.lineidx.8b": starts[row]}


@pytest.mark.parametrize(
    ("name", "format", "index", "wrong"),
    [
        ("a.rec", "auto", "a.idx", "0\t0\n1\t8\n"),
        ("a.rec", "auto", "a.idx", "nonsense"),
        ("a", "tfrecord", "a.index", "0 20\n20 19\n"),
    ],
)
def test_indexes_of_binary_formats(cli, tmp_path, name, format, index, wrong):
    write(name, [b"four"] * 2, format=format, index=True)
    assert "indexes: 1, bad: 0" in cli("verify", name)
    (tmp_path / index).write_text(wrong)
    assert list(problems(cli, name)) == [index]


@pytest.mark.parametrize(
    ("source", "target", "records"),
    [
        ("in@2.tsv.gz", "out@3.tsv.zst", [[str(n), "é"] for n in range(9)]),
        ("in@2.csv", "out@3.csv", [{"a": str(n), "b": 'x,"\n'} for n in range(9)]),
        ("in@2.csv", "out@3.jsonl", [{"a": str(n)} for n in range(9)]),
        ("in@2.txt", "out@3.jsonl", [f"line {n}" for n in range(9)]),
        ("in@2.rec", "out@3.tfrecord", [bytes([n]) * n for n in range(9)]),
        ("in@2.tar", "out@3", [{"__key__": f"k{n}", "bin": bytes(n)} for n in range(9)]),
    ],
)
def test_records_are_dealt_unchanged(cli, source, target, records):
    write(source, records)
    urls = cli("reshard", source, target).split()
    assert [read(url) for url in urls] == [read(source)[n::3] for n in range(3)]


def test_a_format_without_a_name_is_kept(cli):
    write("in", [b"a\n", b"b"], format="tfrecord")
    cli("reshard", "in", "out")
    assert read("out", format="tfrecord") == [b"a\n", b"b"]


@pytest.mark.parametrize("name", ["in.parquet", "000000_0"])
def test_columns_are_written_as_cat_prints_them(cli, tmp_path, name):
    need_package("pyarrow")
    import pyarrow.parquet

    columns = {
        "count": (7, "7"),
        "share": (0.5, "0.5"),
        "flag": (True, "true"),
        "text": ('é,"', 'é,"'),
        "time": (datetime(2020, 1, 2, 3, 4), "2020-01-02T03:04:00"),
        "price": (Decimal("1.10"), "1.10"),
        "bytes": (b"\xff", "/w=="),
        "list": ([b"\xff", None], '["/w==", null]'),
    }
    table = pyarrow.table({column: [value, None] for column, (value, _) in columns.items()})
    pyarrow.parquet.write_table(table, name)
    for target in "out.jsonl", "out.csv", "out.tsv":
        cli("reshard", name, target)
    assert (tmp_path / "out.jsonl").read_text() == cli("cat", name)
    rows = [[text for _, text in columns.values()], [""] * len(columns)]
    assert read("out.tsv") == rows
    assert read("out.csv") == [dict(zip(columns, row, strict=True)) for row in rows]
    assert "--target-format" in cli("reshard", name, "out", status=1)


def test_carbondata_without_a_suffix(cli, tmp_path):
    need_package("pyarrow")
    [source] = (DATA / "carbondata/sdk-2.3.2/array_of_array").glob("*.carbondata")
    shutil.copy(source, "000000_0")
    cli("reshard", "000000_0", "out.jsonl")
    assert (tmp_path / "out.jsonl").read_text() == cli("cat", source) != ""


def test_lines_are_copied_as_they_are_spelt(cli, tmp_path):
    (tmp_path / "a.jsonl").write_bytes(BOM_UTF8 + b'{"a" : 1.10}\r\n\n1e999')
    (tmp_path / "b.jsonl").write_bytes('"é"\n'.encode("utf-16"))
    cli("reshard", "a.jsonl", "b.jsonl", "out.jsonl")
    assert (tmp_path / "out.jsonl").read_bytes() == '{"a" : 1.10}\r\n1e999\n"é"\n'.encode()


def test_a_record_that_starts_like_a_byte_order_mark(cli, tmp_path):
    (tmp_path / "a.txt").write_text("\ufeffa\n\ufeffb\nc\n\ufeffd")
    cli("reshard", "a.txt", "out@2.txt")
    assert read("out@2.txt") == ["a", "c", "\ufeffb", "\ufeffd"]
    assert "byte order mark" in cli("reshard", "a.txt", "o{}.txt", "--max-size=3", status=1)


def test_shuffle_index_max_size_and_overwrite(cli, tmp_path):
    (tmp_path / "a.tsv").write_bytes(TSV)
    command = ["reshard", "a.tsv", "out/{:02}.tsv", "--max-size=1kB", "--index", "--shuffle"]
    count = len(cli(*command, "--seed=1").split())
    assert count > 3
    assert read("out") == read("a.tsv", shuffle=True, seed=1)
    assert f"indexes: {count}, bad: 0" in cli("verify", "out")
    assert "overwrite" in cli(*command, status=1)
    cli(*command, "--overwrite")
    assert read("out") == read("a.tsv", shuffle=True)


def test_a_bad_source_publishes_nothing(cli, tmp_path):
    (tmp_path / "a.tsv.gz").write_bytes(gzip.compress(TSV * 10)[:-3])
    cli("reshard", "a.tsv.gz", "out@2.tsv", status=1)
    assert os.listdir() == ["a.tsv.gz"]


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("data", ["data/s@1.tsv"]),
        ("data", ["file://{here}/linked/../data/./s-00000-of-00001.tsv"]),
        ("data", ["linked/s-00000-of-{{:05}}.tsv", "--max-size=9"]),
        ("data", ["alias{{}}.tsv", "--max-size=9"]),
        ("alias7.tsv", ["data/s@1.tsv"]),
    ],
)
def test_the_source_is_never_the_target(cli, tmp_path, source, target):
    write("data/s@1.tsv", [["a"]])
    os.symlink("data", "linked")
    os.symlink("data/s-00000-of-00001.tsv", "alias7.tsv")
    target = [each.format(here=tmp_path) for each in target]
    assert "its own source" in cli("reshard", source, *target, "--overwrite", status=1)


def test_an_object_is_told_from_its_copy(cli, bucket):
    bucket.put("in/a.tsv", TSV)
    bucket.put("out/a.tsv", TSV)
    options = [*flags(bucket.storage_options), "--overwrite"]
    for folder in "out", "new":
        cli("reshard", f"{bucket.url}/in/", f"{bucket.url}/{folder}/a.tsv", *options)
    itself = f"s3a://{bucket.name}/in/a.tsv"
    assert "its own source" in cli("reshard", f"{bucket.url}/in/", itself, *options, status=1)


def test_standard_input(tmp_path):
    output("reshard", "-", path := tmp_path / "a.jsonl", stdin=b'{"a":  1}')
    assert path.read_bytes() == b'{"a":  1}\n'
    with path.open() as file:
        command = [*COMMAND, "reshard", "-", path, "--overwrite"]
        assert b"own source" in subprocess.run(command, stdin=file, capture_output=True).stderr


@pytest.mark.parametrize(
    "command", ["cat", "head", "count", "verify", "get 5", "reshard o.tsv --overwrite"]
)
def test_a_second_run_with_a_cache_fetches_nothing(cli, far, command):
    (far.folder / "a.tsv").write_bytes(TSV)
    cli("index", far.folder)
    name, *rest = command.split()
    command = [name, far.url, *rest, *flags(far.storage_options), "--cache=c", "--cache-size=1GB"]
    first = cli(*command)
    far.reset_stats()
    assert (cli(*command), far.stats().gets) == (first, 0)


def test_cache_info_and_clear(cli, far, tmp_path):
    (far.folder / "a.tsv").write_bytes(TSV)
    cli("count", far.url, *flags(far.storage_options), "--cache=c")
    (mine := tmp_path / "c" / "mine").touch()
    held = cli("cache", "info", "c")
    assert int(held.split()[2]) >= len(TSV)
    assert cli("cache", "clear", "c") == f"removed {held}"
    assert cli("cache", "info", "c") == "0 blocks, 0 bytes\n"
    assert mine.exists()
    assert "no such folder" in cli("cache", "info", "typo", status=1)
    assert "needs --cache" in cli("count", "-", "--cache-size=1GB", status=2)


@pytest.mark.parametrize("target", ["parquet", "jsonl", "csv", "tsv"])
@pytest.mark.parametrize("source", ["parquet", "jsonl", "csv", "tsv"])
def test_any_table_format_becomes_any_other(cli, source, target):
    need_package("pyarrow")
    typed = [{"f0": 1, "f1": None}, {"f0": 2, "f1": 'é,"'}]
    texts = [{"f0": "1", "f1": ""}, {"f0": "2", "f1": 'é,"'}]
    lists = [list(row.values()) for row in texts]
    given = {"parquet": typed, "jsonl": typed, "csv": texts, "tsv": lists}
    write(f"a.{source}", given[source])
    cli("reshard", f"a.{source}", f"b.{target}")
    if target in ("csv", "tsv"):
        assert read(f"b.{target}") == given[target]
    else:
        is_named = (source, target) == ("tsv", "parquet")
        assert read(f"b.{target}") == (texts if is_named else given[source])


def test_json_fields_find_their_columns(cli):
    write("a.jsonl", [{"a": 1}, {"b": [2], "a": 3}, {}])
    cli("reshard", "a.jsonl", "b.tsv")
    assert read("b.tsv") == [["1", ""], ["3", "[2]"], ["", ""]]
    write("late.jsonl", [*[{"a": 1}] * 20_000, {"late": 2}])
    assert "'late'" in cli("reshard", "late.jsonl", "c.csv", status=1)


@pytest.mark.parametrize("count", [0, 5])
def test_parquet_keeps_its_types(cli, count):
    pa, pq = need_package("pyarrow"), need_package("pyarrow.parquet")
    table = pa.table({"t": pa.array(range(count), pa.timestamp("ns"))})
    pq.write_table(table, "a.parquet")
    cli("reshard", "a.parquet", "b.parquet")
    assert pq.read_table("b.parquet").equals(table)


def test_json_lines_may_be_named_json(cli, tmp_path):
    write("a.jsonl", [{"a": 1}, {"a": 2}])
    cli("reshard", "a.jsonl", "b.json")
    assert (tmp_path / "b.json").read_bytes() == (tmp_path / "a.jsonl").read_bytes()
