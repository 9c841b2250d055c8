"""Shards whose columns differ, partition folders, and columns too large for one array."""

import json
import re
import warnings
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import aioshard
from aioshard import AsArrow, CorruptError, LimitError, SpecError, sync
from aioshard.formats import Csv
from aioshard.formats.columnar import tables
from tests.formats.test_parquet import parquet
from tests.support import Memory, write

DAY = datetime(2024, 1, 2, 3, 4, 5)


def shards(folder, *columns):
    return write(folder, {f"{n}.parquet": parquet(each) for n, each in enumerate(columns)})


def rows(spec, **options):
    with sync.open(spec, **options) as reader:
        return list(reader)


def arrow(spec, size=1000, **options):
    with sync.open(spec, **options) as reader:
        return list(reader.batches(AsArrow(size)))


def one(value, kind):
    return pa.array([value], kind)


WIDTHS = [
    (one(1, "int32"), one(1 << 40, "int64"), pa.int64()),
    (one(-1, "int8"), one(255, "uint8"), pa.int16()),
    (one(1, "uint8"), one((1 << 64) - 1, "uint64"), pa.uint64()),
    (one(0.5, "float32"), one(0.1, "float64"), pa.float64()),
    (one((1 << 31) - 1, "int32"), one(0.5, "float32"), pa.float64()),
    (pa.array([Decimal("1.25")]), pa.array([Decimal("166.5")]), pa.decimal128(5, 2)),
    (pa.array([Decimal("9" * 38)]), pa.array([Decimal("0.5")]), pa.decimal256(39, 1)),
    (one(DAY, "timestamp[ms]"), one(DAY.replace(microsecond=1), "timestamp[us]"), "timestamp[us]"),
    (one(time(1), "time32[ms]"), one(time(1, 0, 0, 1), "time64[us]"), pa.time64("us")),
    (one(timedelta(1), "duration[s]"), one(timedelta(0, 0, 1), "duration[us]"), "duration[us]"),
    (one([1], pa.list_(pa.int8(), 1)), one([1, 300], pa.list_(pa.int16())), pa.list_(pa.int16())),
    (
        one([("k", 1)], pa.map_(pa.string(), pa.int8())),
        one([("k", 300)], pa.map_(pa.string(), pa.int16())),
        pa.map_(pa.string(), pa.int16()),
    ),
]


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("a", "b", "wide"), WIDTHS, ids=lambda each: str(getattr(each, "type", ""))
)
def test_other_widths_read_together(tmp_path, a, b, wide, step):
    arrays = [a, b][::step]
    shards(tmp_path, *({"v": each} for each in arrays))
    expected = [{"v": each[0].as_py()} for each in arrays]
    assert repr(rows(tmp_path)) == repr(expected)
    assert sorted(map(repr, rows(tmp_path, shuffle=True))) == sorted(map(repr, expected))
    [batch] = arrow(tmp_path)
    assert (batch["v"].type, batch.to_pylist()) == (pa.field("v", wide).type, expected)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (one(1, "int64"), one(0.5, "float64")),
        (one(-1, "int8"), one(1, "uint64")),
        (pa.array([DAY]), pa.array([DAY.replace(tzinfo=UTC)])),
        (pa.array([{"a": 1}]), pa.array([{"b": 1, "a": "x"}])),
        (pa.array([[1]]), pa.array([1])),
    ],
)
def test_a_conflict_names_both_files_unless_the_column_is_left_out(tmp_path, a, b):
    shards(tmp_path, {"id": [0], "v": a}, {"id": [1], "v": b})
    with pytest.raises(CorruptError, match=r"1\.parquet.*'v'.*0\.parquet"):
        rows(tmp_path)
    assert rows(tmp_path, columns=["id"]) == [{"id": 0}, {"id": 1}]


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_time_beyond_the_finer_unit_stops_only_arrow_batches(tmp_path, shuffle):
    far = datetime(9999, 1, 1)
    shards(tmp_path, {"t": one(None, "timestamp[ns]")}, {"t": one(far, "timestamp[ms]")})
    assert {row["t"] for row in rows(tmp_path, shuffle=shuffle)} == {None, far}
    with pytest.raises(CorruptError, match=r"1\.parquet.*'t'.*0\.parquet"):
        arrow(tmp_path, shuffle=shuffle)


@pytest.fixture
def evolved(tmp_path):
    """Three shards of 20 rows, and the records that they must give."""
    stored = [
        [{"id": n, "old": "o", "s": [{"a": n, "b": "x"}]} for n in range(20)],
        [{"s": [{"c": 0.5, "b": "y", "a": n}], "new": n, "id": n} for n in range(20, 40)],
        [{"id": n, "s": [{"b": "z"}, None]} for n in range(40, 60)],
    ]
    shards(tmp_path, *map(pa.Table.from_pylist, stored))
    second = [
        {"id": n, "old": None, "s": [{"a": n, "b": "y", "c": 0.5}], "new": n} for n in range(20, 40)
    ]
    third = [{"id": n, "old": None, "s": [{"a": None, "b": "z"}, None]} for n in range(40, 60)]
    return tmp_path, stored[0] + second + third


def by_id(records):
    return repr(sorted(records, key=lambda record: int(record["id"])))


ORDERS = [{}, {"shuffle": True}, {"shuffle": True, "shuffle_buffer": 500}]


@pytest.mark.parametrize("options", [*ORDERS, {"shuffle": True, "shuffle_parts": 2}], ids=str)
def test_records_are_the_same_on_every_rank_and_after_resuming(evolved, options):
    folder, expected = evolved
    whole = rows(folder, **options)
    assert by_id(whole) == by_id(expected)
    shares = [rows(folder, rank=rank, world_size=3, **options) for rank in range(3)]
    assert by_id(row for share in shares for row in share) == by_id(expected)
    for count in (10, 30, 50):
        with sync.open(folder, **options) as reader:
            seen, state = list(islice(reader, count)), reader.state_dict()
        assert seen + rows(folder, state=state, **options) == whole


@pytest.mark.parametrize("pool", ["thread", "process"])
def test_workers_decode_a_window_of_several_schemas(evolved, pool):
    folder, _ = evolved
    assert rows(folder, shuffle=True, workers=2, pool=pool) == rows(folder, shuffle=True)


@pytest.mark.parametrize("options", [*ORDERS, {"where": lambda row: row["id"] % 2}])
def test_arrow_batches_keep_every_value(evolved, options):
    folder, _ = evolved
    expected = rows(folder, **options)
    [batch] = arrow(folder, **options)
    assert batch.schema.names == ["id", "old", "s", "new"]
    assert batch["s"].type.value_type.names == ["a", "b", "c"]
    assert batch.equals(pa.RecordBatch.from_pylist(expected, batch.schema))
    assert arrow(folder, 7, **options)[-1].schema == batch.schema


def test_a_mix_keeps_the_fields_and_digits_of_later_shards(tmp_path):
    exact = DAY.replace(microsecond=1)
    early = {"s": [{"a": 1}], "t": one(DAY, "timestamp[ms]")}
    shards(tmp_path, early, {"s": [{"a": 2, "b": 3}], "t": [exact]})
    with sync.mix([sync.open(tmp_path)], [1]) as mixed:
        *_, last = islice(mixed.batches(AsArrow(1)), 2)
    assert last.to_pylist() == [{"s": {"a": 2, "b": 3}, "t": exact}]


def test_a_chosen_column_may_be_in_later_shards_only(evolved):
    folder, _ = evolved
    expected = [{"new": n if 20 <= n < 40 else None} for n in range(60)]
    assert rows(folder, columns=["new"]) == expected
    assert rows(folder, columns=[re.compile("ne.")], rank=2, world_size=3) == expected[40:]


def test_a_misspelt_column_does_not_fetch_every_footer():
    store = Memory({f"d/{n:04}.parquet": parquet({"id": [0]}) for n in range(1000)})
    with pytest.raises(SpecError, match=r"no column 'di'.*\['id'\]"):
        rows("mem://d/*.parquet", columns=["di"], **store.options)
    assert len(store.reads) < 300


CSV = {"a.csv": b"id,x\n0,a\n", "b.csv": b"x;id\nb;1\n", "c.csv": b"id,y\n2,c\n"}


@pytest.mark.parametrize("options", [{}, {"shuffle": True, "workers": 2, "pool": "process"}])
def test_csv_columns_may_differ(tmp_path, options):
    write(tmp_path, CSV)
    expected = [{"id": "0", "x": "a"}, {"id": "1", "x": "b"}, {"id": "2", "x": None, "y": "c"}]
    assert by_id(rows(tmp_path, **options)) == by_id(expected)
    assert rows(tmp_path, rank=2, world_size=3) == expected[2:]
    assert rows(tmp_path, columns=["y"]) == [{"y": None}, {"y": None}, {"y": "c"}]
    with pytest.raises(SpecError, match="no column 'z'"):
        rows(tmp_path, columns=["z"])


@pytest.mark.parametrize(
    "firsts", [("ann,bob", "cy,di"), ("1,US", "2,US"), ("1,2", "2,1"), ("a@b.c,US", "d@e.f,US")]
)
def test_csv_without_headers_is_caught(tmp_path, firsts):
    write(tmp_path, {f"{n}.csv": f"{row}\nx,y\n".encode() for n, row in enumerate(firsts)})
    with pytest.raises(CorruptError, match=r"1\.csv.*0\.csv.*header=False"):
        rows(tmp_path)
    assert len(rows(tmp_path, format=Csv(header=False, names=["a", "b"]))) == 4


def test_headers_that_look_like_data_can_be_confirmed(tmp_path):
    write(tmp_path, {"a.csv": b"land,2020\nx,1\n", "b.csv": b"land,2021\ny,2\n"})
    with pytest.raises(CorruptError, match=r"Csv\(header=True\)"):
        rows(tmp_path)
    assert rows(tmp_path, format=Csv(header=True))[1] == {"land": "y", "2020": None, "2021": "2"}


def partitioned(root, suffix):
    paths = []
    for folder in ("day=1/code=01001", "day=2/code=1001"):
        paths.append(root / "run=a%20b" / folder / f"part.{suffix}")
        paths[-1].parent.mkdir(parents=True)
        if suffix == "parquet":
            paths[-1].write_bytes(parquet({"v": ["x"]}))
        else:
            with sync.create(paths[-1]) as writer:
                writer.write({"__key__": "k", "v": b"x"} if suffix == "tar" else {"v": "x"})
    return root / "run=a%20b", paths


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl", "jsonl.gz", "tar"])
def test_partitions(tmp_path, suffix):
    folder, files = partitioned(tmp_path, suffix)

    def values(spec, **options):
        found = rows(spec, **options)
        return [{key: row[key] for key in ("run", "day", "code") if key in row} for row in found]

    below = [{"day": 1, "code": "01001"}, {"day": 2, "code": "1001"}]
    everything = [{"run": "a b", **each} for each in below]
    assert values(folder) == (below if suffix == "parquet" else [{}, {}])
    assert values(files) == values(folder, partitions=False) == [{}, {}]
    for spec in (folder, files):
        assert values(spec, partitions=True) == everything
        assert values(spec, partitions=True, rank=1, world_size=2) == everything[1:]
        assert rows(spec, columns=["run", "day", "code"]) == everything
    shuffled = values(files, partitions=True, shuffle=True)
    assert sorted(shuffled, key=lambda row: row["day"]) == everything
    assert arrow(files, partitions=True)[0]["day"].to_pylist() == [1, 2]


def test_a_stored_value_wins_over_its_folder(tmp_path):
    write(tmp_path / "j", {"day=1/a.jsonl": b'{"day": 7}\n{"v": 0}\n', "b.jsonl": b'{"v": 1}\n'})
    expected = [{"v": 1, "day": None}, {"day": 7}, {"v": 0, "day": 1}]
    assert rows(tmp_path / "j", partitions=True, workers=2, pool="process") == expected
    files = {"day=1/a.parquet": {"v": [0], "day": [7]}, "day=2/a.parquet": {"v": [1]}}
    write(tmp_path / "p", {name: parquet(columns) for name, columns in files.items()})
    assert rows(tmp_path / "p") == [{"v": 0, "day": 7}, {"v": 1, "day": 2}]


def test_partitions_need_named_columns(tmp_path):
    write(tmp_path, {"day=1/a.txt": b"{}\n"})
    with pytest.raises(ValueError, match="named columns"):
        rows(tmp_path, partitions=True)
    with pytest.raises(ValueError, match="partitions"):
        sync.open(tmp_path, partitions="hive")
    reader = sync.open(tmp_path, format="jsonl", partitions=True)
    with reader, pytest.raises(ValueError, match="partitions"):
        reader.batches(aioshard.MultiRecord())


def json_lines(folder, records):
    return write(folder, {"a.jsonl": "\n".join(map(json.dumps, records)).encode()})


@pytest.mark.parametrize("options", [{}, {"workers": 2, "pool": "process"}, {"epochs": 2}])
@pytest.mark.parametrize("count", [3, 2500])
def test_a_column_that_no_early_record_has_gets_one_warning(tmp_path, count, options):
    json_lines(tmp_path, [{"id": 1, "text": "x"}] * count)
    with pytest.warns(UserWarning, match=r"column 'txet'; .*\['id', 'text'\]") as caught:
        assert rows(tmp_path, columns=["id", "txet"], **options)[-1] == {"id": 1}
    assert len(caught) == 1


def test_the_warning_goes_by_the_first_thousand_records(tmp_path):
    json_lines(tmp_path, [{"id": 1}] * 999 + [{"rare": 1}, {"late": 1}])
    with warnings.catch_warnings(action="error"):
        assert rows(tmp_path, columns=["rare"])[999] == {"rare": 1}
    with pytest.warns(UserWarning, match="first 1,000 records has the column 'late'"):
        assert rows(tmp_path, columns=["late"])[1000] == {"late": 1}


def test_the_warning_for_tar(tmp_path):
    folder, _ = partitioned(tmp_path, "tar")
    with pytest.warns(UserWarning, match=r"'jpg'.*'v'"):
        rows(folder, columns=["jpg"])


@pytest.fixture
def small_arrays(monkeypatch):
    """Makes pyarrow refuse over 10 rows at once, as it does a nested column above 2 GiB."""

    class Reader(pq.ParquetReader):
        def read_row_group(self, *_, **__):
            raise pa.ArrowNotImplementedError(
                "Nested data conversions not implemented for chunked array outputs"
            )

        def iter_batches(self, size, *arguments, **options):
            if size > self.most_rows:
                self.read_row_group()
            return super().iter_batches(size, *arguments, **options)

    Reader.most_rows = 10
    monkeypatch.setattr(pq, "ParquetReader", Reader)
    monkeypatch.setattr(tables, "MOST_BYTES", 12_000)
    return Reader


@pytest.mark.parametrize(
    "options",
    [{}, {"shuffle": True}, {"rank": 1, "world_size": 2}, {"where": lambda row: row["id"] % 3}],
)
def test_a_row_group_larger_than_an_array(tmp_path, request, options):
    shards(tmp_path, {"id": range(200), "x": [[bytes([n]) * 1000] for n in range(200)]})
    expected = rows(tmp_path, **options)
    request.getfixturevalue("small_arrays")
    assert rows(tmp_path, **options) == expected
    batches = arrow(tmp_path, None, **options)
    assert [row for batch in batches for row in batch.to_pylist()] == expected
    assert 4 < max(map(len, batches)) < 12


def test_a_row_larger_than_an_array(tmp_path, small_arrays):
    small_arrays.most_rows = 0
    with pytest.raises(LimitError, match="one row"):
        rows(shards(tmp_path, {"x": [[b""]] * 3}))
