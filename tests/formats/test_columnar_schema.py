"""`schema=` for columnar formats."""

import math
from datetime import date, datetime
from decimal import Decimal

import pytest

import aioshard
from tests.reading.test_filters import pa, read, write
from tests.support import DATA


def table_of(spec, **options):
    with aioshard.sync.open(spec, **options) as reader:
        schema = reader.schema
        return pa.Table.from_batches(reader.batches(aioshard.AsArrow(2)), schema)


@pytest.mark.parametrize("suffix", ["parquet", "feather", "arrow"])
@pytest.mark.parametrize("shuffle", [False, True])
def test_each_shard_is_cast_and_completed(tmp_path, suffix, shuffle):
    write(tmp_path / "day=2020-01-02" / f"a.{suffix}", [{"id": 0, "v": 1, "other": "x"}])
    write(tmp_path / "day=2020-01-03" / f"a.{suffix}", [{"v": 1.5, "id": 1, "note": "n"}])
    types = {"v": "float32", "id": "int8", "note": "string_view", "none": "bool", "day": "date32"}
    schema = pa.schema({name: pa.type_for_alias(kind) for name, kind in types.items()})
    rows = [
        {"v": 1.0, "id": 0, "note": None, "none": None, "day": date(2020, 1, 2)},
        {"v": 1.5, "id": 1, "note": "n", "none": None, "day": date(2020, 1, 3)},
    ]
    table = table_of(sorted(tmp_path.glob("*/*")), schema=schema, shuffle=shuffle)
    assert table.schema == schema
    for found in table.to_pylist(), read(tmp_path, schema=schema, shuffle=shuffle):
        assert sorted(found, key=lambda row: row["id"]) == rows
    for filters in [("day", ">", date(2020, 1, 2))], [("v", ">", 1)], [("note", "=", "n")]:
        assert read(tmp_path, schema=schema, filters=filters, columns=["id"]) == [{"id": 1}]
    for options in {"columns": ["other"]}, {"filters": [("other", "=", "x")]}:
        with pytest.raises(aioshard.SpecError, match=r"no column 'other'.*'note'"):
            read(tmp_path, schema=schema, **options)


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (300, pa.int8()),
        (-1, pa.uint64()),
        (1.5, pa.int64()),
        (0.1, pa.float32()),
        (2**53 + 1, pa.float64()),
        (2, pa.bool_()),
        ("007", pa.int64()),
        ("x", pa.float64()),
        (Decimal("1.25"), pa.decimal128(5, 1)),
        (datetime(2020, 1, 1, 12), pa.date32()),
        (datetime(2020, 1, 1, microsecond=1), pa.timestamp("ms")),
        ([{"x": 0.1}], pa.list_(pa.struct({"x": pa.float32()}))),
        ([1], pa.int64()),
        (None, pa.int64()),
    ],
)
def test_nothing_is_cast_with_loss(tmp_path, value, kind):
    path = write(tmp_path / "a.parquet", [{"v": value}])
    with pytest.raises(aioshard.CorruptError, match="column 'v' does not fit") as caught:
        read(path, schema=pa.schema([pa.field("v", kind, nullable=False)]))
    assert caught.value.url == str(path)


def test_values_that_fit_a_narrower_type(tmp_path):
    pairs = pa.map_(pa.string(), pa.float64())
    table = pa.table({"v": [math.nan, 0.5], "m": pa.array([[("a", 0.5)], [("b", 0.1)]], pairs)})
    path = write(tmp_path / "a.parquet", table)
    assert str(read(path, schema=pa.schema({"v": pa.float32()}))) == "[{'v': nan}, {'v': 0.5}]"
    narrow = pa.schema({"m": pa.map_(pa.string(), pa.float32())})
    with pytest.raises(aioshard.CorruptError, match="column 'm'"):
        read(path, schema=narrow)
    assert read(write(path, table[:1]), schema=narrow) == [{"m": [("a", 0.5)]}]


def test_a_folders_value_that_does_not_fit(tmp_path):
    write(tmp_path / "day=x" / "a.parquet", [{"id": 0}])
    with pytest.raises(aioshard.CorruptError, match="column 'day' does not fit"):
        read(tmp_path, schema=pa.schema({"day": pa.int8()}))


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
def test_infer_takes_the_union_of_all_shards(tmp_path, suffix):
    write(tmp_path / "k=1" / f"a.{suffix}", [{"id": 0, "v": 1}])
    write(tmp_path / "k=2" / f"a.{suffix}", [{"id": 1, "v": 1.5, "new": "n"}])
    wanted = [{"id": 0, "v": 1.0, "k": 1, "new": None}, {"id": 1, "v": 1.5, "k": 2, "new": "n"}]
    assert table_of(tmp_path, schema="infer").to_pylist() == wanted
    assert read(tmp_path, schema="infer", rank=0, world_size=2) == wanted[:1]
    write(tmp_path / "k=3" / f"a.{suffix}", [{"id": 2, "v": "text"}])
    assert table_of(tmp_path, schema="infer", columns=["id"])["id"].to_pylist() == [0, 1, 2]
    with pytest.raises(aioshard.CorruptError, match=r"'v' is string here, and double in .*k=1"):
        read(tmp_path, schema="infer")


def test_carbondata():
    spec, schema = DATA / "petastorm" / "pycarbon_style", pa.schema({"id": pa.int16()})
    assert table_of(spec, schema=schema) == table_of(spec, columns=["id"]).cast(schema)
