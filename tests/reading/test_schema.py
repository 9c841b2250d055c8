"""`schema=` for row formats, and `reader.arrow()`."""

import gzip
import json
import re
import threading
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest

import aioshard
from aioshard import AsArrow, CorruptError, SpecError
from aioshard.sync import open as read


def write(folder, **files):
    for name, text in files.items():
        (folder / name.replace("_", ".")).write_text(text)
    return str(folder)


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def both_ways(spec, **options):
    """The records, after checking that Arrow batches hold the same under one schema."""
    with read(spec, **options) as reader:
        schema, records = reader.schema, list(reader)
    batches = list(read(spec, **options).batches(AsArrow(2)))
    assert all(batch.schema == schema for batch in batches)
    rows = [row for batch in batches for row in batch.to_pylist()]
    assert repr(rows) == repr(records)
    return records


@pytest.mark.parametrize(
    "options", [{}, {"shuffle": True}, {"where": bool}, {"workers": 2, "pool": "process"}]
)
@pytest.mark.parametrize(
    "files",
    [
        {"a_csv": "s,n,other\nx,1,?\n,2,?\n", "b_csv": "n\n3\n"},
        {"a_tsv": "1\tx\t\t?\n2\t\t\t?\n", "b_tsv": "3\n"},
        {"a_jsonl": lines({"s": "x", "n": 1, "other": 0}, {"n": 2.0, "s": ""}, {"n": 3})},
        {"a_json": '[{"s": "x", "n": 1}, {"n": 2, "s": ""}, {"n": 3, "other": []}]'},
    ],
    ids=["csv", "tsv", "jsonl", "json"],
)
def test_a_schema_fixes_names_and_types(tmp_path, files, options):
    schema = pa.schema({"n": pa.int16(), "s": pa.string(), "absent": pa.float64()})
    format = "json" if "a_json" in files else "auto"
    records = both_ways(write(tmp_path, **files), schema=schema, format=format, **options)
    assert sorted(records, key=lambda record: record["n"]) == [
        {"n": 1, "s": "x", "absent": None},
        {"n": 2, "s": "", "absent": None},
        {"n": 3, "s": None, "absent": None},
    ]


POINT = pa.struct({"x": pa.float32()})


@pytest.mark.parametrize(
    ("suffix", "text", "kind", "expected"),
    [
        ("csv", "007", pa.int8(), 7),
        ("csv", "+1.0", pa.int8(), 1),
        ("csv", "", pa.int8(), None),
        ("csv", "1.50", pa.decimal128(3, 1), Decimal("1.5")),
        ("csv", "x", pa.dictionary(pa.int8(), pa.string()), "x"),
        ("csv", "01:02:03", pa.time32("s"), time(1, 2, 3)),
        ("jsonl", "1", pa.float64(), 1.0),
        ("jsonl", "0.1", pa.decimal128(3, 1), Decimal("0.1")),
        ("jsonl", str(2**64 - 1), pa.uint64(), 2**64 - 1),
        ("jsonl", '"2024-02-29"', pa.date32(), date(2024, 2, 29)),
        ("jsonl", '[{"x": 1, "y": 2}, null]', pa.list_(POINT), [{"x": 1.0}, None]),
        ("jsonl", '{"k": 1}', pa.map_(pa.string(), pa.int8()), [("k", 1)]),
        ("jsonl", "[1, 2]", pa.list_(pa.int8(), 2), [1, 2]),
    ],
)
def test_values_that_fit(tmp_path, suffix, text, kind, expected):
    data = f"k,v\n0,{text}\n0,\n" if suffix == "csv" else f'{{"v": {text}}}\n{{}}\n'
    spec = write(tmp_path, **{f"a_{suffix}": data})
    assert repr(both_ways(spec, schema=pa.schema({"v": kind}))[0]) == repr({"v": expected})


@pytest.mark.parametrize(
    ("suffix", "text", "kind"),
    [
        ("csv", "1.5", pa.int64()),
        ("csv", "128", pa.int8()),
        ("csv", "0xFF", pa.int8()),
        ("csv", "9007199254740993", pa.float64()),
        ("csv", "1e999", pa.float64()),
        ("csv", "16777217", pa.float32()),
        ("csv", "1.55", pa.decimal128(3, 1)),
        ("csv", "2024-01-01 10:00", pa.date32()),
        ("csv", "2024-01-01T10:00:00.5", pa.timestamp("s")),
        ("csv", "2024-01-01T10:00:00Z", pa.timestamp("s")),
        ("jsonl", "1.5", pa.int64()),
        ("jsonl", "true", pa.int64()),
        ("jsonl", '"1"', pa.int64()),
        ("jsonl", "2", pa.bool_()),
        ("jsonl", "1", pa.string()),
        ("jsonl", "9007199254740993", pa.float64()),
        ("jsonl", "1e39", pa.float32()),
        ("jsonl", "[1.5]", pa.list_(pa.int64())),
        ("jsonl", '{"x": "1"}', POINT),
    ],
)
def test_nothing_is_cast_with_loss(tmp_path, suffix, text, kind):
    data = f"k,v\n0,\n0,{text}\n0,\n" if suffix == "csv" else f'{{}}\n{{"v": {text}}}\n{{}}\n'
    spec, schema = write(tmp_path, **{f"a_{suffix}": data}), pa.schema({"v": kind})
    for reader in read(spec, schema=schema), read(spec, schema=schema).batches(AsArrow()):
        assert len(next(reader)) == 1
        with pytest.raises(CorruptError, match="record 2: a value of the column 'v'") as caught:
            next(reader)
        assert caught.value.url.endswith(f"a.{suffix}")
    assert both_ways(spec, schema=schema, on_error="skip") == [{"v": None}] * 2


def test_a_required_column_may_not_be_missing(tmp_path):
    schema = pa.schema([pa.field("v", pa.int64(), nullable=False)])
    with pytest.raises(CorruptError, match="'v' may not be null"):
        list(read(write(tmp_path, a_jsonl="{}\n"), schema=schema))


def test_infer_reads_the_types_of_text(tmp_path):
    columns = {
        "int": ("-1", "", -1),
        "float": ("1", "2.5e3", 1.0),
        "bool": ("True", "false", True),
        "date": ("2024-02-29", "", date(2024, 2, 29)),
        "moment": ("2024-01-01", "2024-01-01 10:00:01.5", datetime(2024, 1, 1)),
        "zoned": ("2024-01-01T01:00:00+01:00", "", datetime(2024, 1, 1, tzinfo=UTC)),
        "time": ("10:30", "", time(10, 30)),
        "zip": ("12", "007", "12"),
        "long": ("1", "1" * 25, "1"),
        "no_date": ("2023-02-29", "", "2023-02-29"),
        "empty": ("", "", ""),
    }
    *rows, expected = zip(*columns.values(), strict=True)
    spec = write(tmp_path, a_csv="".join(",".join(row) + "\n" for row in [columns, *rows]))
    first = list(both_ways(spec, schema="infer")[0].values())
    assert (first, list(map(type, first))) == (list(expected), list(map(type, expected)))
    assert read(spec).schema is None
    assert next(read(spec))["int"] == "-1"


def test_infer_is_the_same_on_every_rank_and_after_resuming(tmp_path):
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(lines({"v": 1.5}, {"w": "x"}).encode()))
    spec = write(tmp_path, b_jsonl=lines(*[{"v": n} for n in range(20_000)]))
    expected = pa.schema({"v": pa.float64(), "w": pa.string()})
    for rank in range(2):
        options = {"schema": "infer", "shuffle": True, "rank": rank, "world_size": 2}
        with read(spec, **options) as reader:
            next(reader)
            with read(spec, **options, state=reader.state_dict()) as resumed:
                assert reader.schema == resumed.schema == expected
                assert repr(next(reader)) == repr(next(resumed))


@pytest.mark.parametrize(
    "files",
    [
        {"a_csv": "v\n" + "1\n" * 10_000 + "007\n"},
        {"a_csv": "v\n" + "1\n" * 10_001, "b_csv": "v,w\n1,x\n"},
        {"a_tsv": "1\n" * 10_000 + "1\tx\n"},
        {"a_jsonl": lines(*[{"v": 1}] * 10_000, {"v": 1.5})},
        {"a_jsonl": lines(*[{"v": 1}] * 10_000, {"v": 1, "w": 1})},
        {"a_jsonl": lines(*[{"v": {"x": 1}}] * 10_000, {"v": {"y": 1}})},
    ],
)
def test_infer_loses_nothing_that_comes_later(tmp_path, files):
    spec = write(tmp_path, **files)
    for reader in read(spec, schema="infer"), read(spec, schema="infer").batches(AsArrow()):
        with pytest.raises(CorruptError, match="pass schema="):
            list(reader)


def test_columns_and_partitions(tmp_path):
    (folder := tmp_path / "day=03").mkdir()
    write(folder, a_csv="a,b,c\n1,2,x\n")
    schema = pa.schema({"a": pa.int8(), "c": pa.int8(), "day": pa.string(), "z": pa.int8()})
    assert both_ways(str(folder), schema=schema, columns=["day", re.compile("[ab]"), "z"]) == [
        {"day": "03", "a": 1, "z": None}
    ]
    assert both_ways(str(folder), schema="infer", columns=["day", "b"]) == [{"day": 3, "b": 2}]
    with pytest.raises(SpecError, match="no column 'b'"):
        list(read(str(folder), schema=schema, columns=["b"]))
    tsv = write(tmp_path, a_tsv="1\tx\n") + "/a.tsv"
    assert both_ways(tsv, schema="infer", columns=[-1, 0]) == [{"f1": "x", "f0": 1}]


def test_wrong_options(tmp_path):
    spec = write(tmp_path, a_csv="a\n1\n")
    with pytest.raises(TypeError, match=r"pyarrow\.Schema"):
        read(spec, schema={"a": pa.int8()})
    for options in {"schema": "auto"}, {"schema": pa.schema([])}:
        with pytest.raises(ValueError, match="schema"):
            read(spec, **options)
    with pytest.raises(ValueError, match="text has none"):
        read(spec, schema="infer", format="text")
    with pytest.raises(ValueError, match="no schema"):
        read(spec, schema="infer").batches(aioshard.MultiRecord())
    with pytest.raises(ValueError, match="positions"):
        read(spec, positions=True).arrow()


def test_arrow_has_one_schema_and_consumes_only_what_is_read(tmp_path):
    spec = write(tmp_path, a_jsonl=lines({"v": 0.5, "w": "x"}, {"v": 1}, {"v": 2}, {"v": None}))
    reader = read(spec)
    stream = reader.arrow(1)
    assert not hasattr(reader, "__arrow_c_stream__")
    assert reader.stats.records == 0
    assert stream.read_next_batch().to_pylist() == [{"v": 0.5, "w": "x"}]
    assert len(list(read(spec, state=reader.state_dict()))) == 3
    assert stream.read_all().to_pydict() == {"v": [1.0, 2.0, None], "w": [None] * 3}


@pytest.mark.parametrize("later", [{"v": 1.5}, {"v": "x"}, {"v": 1, "w": 2}])
def test_arrow_refuses_a_later_value_that_does_not_fit(tmp_path, later):
    reader = read(write(tmp_path, a_jsonl=lines({"v": 1}, {"v": 2}, later)))
    with reader, pytest.raises(CorruptError, match="schema="):
        reader.arrow(2).read_all()
    assert reader.stats.records == 2


def test_arrow_does_not_round_a_later_shard_s_wider_floats(tmp_path):
    import pyarrow.parquet as pq

    for name, kind, value in ("a", "f4", 0.5), ("b", "f8", 0.25), ("c", "f8", 0.1):
        pq.write_table(pa.table({"v": pa.array([value], kind)}), tmp_path / f"{name}.parquet")
    with read(tmp_path) as reader:
        stream = reader.arrow()
        assert [stream.read_next_batch()["v"].to_pylist() for _ in "ab"] == [[0.5], [0.25]]
        with pytest.raises(CorruptError, match="schema="):
            stream.read_next_batch()


@pytest.mark.parametrize("schema", [None, "infer", pa.schema({"a": pa.int8()})])
@pytest.mark.parametrize("files", [{"a_csv": "a\n"}, {"a_jsonl": ""}])
def test_arrow_of_no_records(tmp_path, files, schema):
    table = read(write(tmp_path, **files), schema=schema).arrow().read_all()
    assert table.num_rows == 0
    assert table.column_names == ["a"] * ("a_csv" in files or isinstance(schema, pa.Schema))


def test_arrow_of_parquet_transforms_and_mixes(tmp_path):
    import pyarrow.parquet as pq

    stored = pa.table({"v": pa.array([1, 2], pa.int8()), "p": ["x", "y"]})
    pq.write_table(stored, parquet := str(tmp_path / "a.parquet"))
    csv = write(tmp_path, a_csv="v,c\n3,0.5\n") + "/a.csv"
    assert read(parquet).arrow(1).read_all() == stored
    assert read(parquet, where=lambda row: False).arrow().read_all() == stored.slice(0, 0)
    doubled = read(csv, schema="infer", transform=lambda row: {"w": row["v"] * 2})
    assert doubled.arrow().read_all().to_pylist() == [{"w": 6}]
    mix = aioshard.sync.mix([read(parquet), read(csv, schema="infer")], [1, 1], until="all")
    assert mix.arrow(1).read_all().sort_by("v").to_pydict() == {
        "v": [1, 2, 3],
        "p": ["x", "y", None],
        "c": [None, None, 0.5],
    }


@pytest.fixture
def growing(tmp_path):
    """A column that goes from 1 to 1.5, long after the first records."""
    return write(tmp_path, a_jsonl=lines(*[{"v": 1}] * 50_000, *[{"v": 1.5}] * 50_000))


FLOATS = pa.schema({"v": pa.float64()})


def test_duckdb_reads_from_its_own_threads(growing):
    duckdb = pytest.importorskip("duckdb")
    threads = set()

    def note(record):
        threads.add(threading.get_ident())
        return True

    with duckdb.connect(config={"threads": 4}) as database:
        for options in {}, {"where": note}:
            rows = read(growing, schema=FLOATS, **options).arrow(100)
            assert database.from_arrow(rows).sum("v").fetchall() == [(125_000,)]
        assert threads - {threading.get_ident()}
        with read(growing) as reader, pytest.raises(duckdb.Error, match="schema="):
            database.from_arrow(reader.arrow()).sum("v").fetchall()


def test_polars(growing):
    polars = pytest.importorskip("polars")
    assert polars.from_arrow(read(growing, schema=FLOATS).arrow())["v"].sum() == 125_000


def test_pandas(growing):
    pytest.importorskip("pandas")
    assert read(growing, schema=FLOATS).arrow().read_pandas()["v"].sum() == 125_000
