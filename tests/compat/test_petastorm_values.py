"""Petastorm's readers on awkward values: partitions, rare types, and filters that match nothing."""

import threading
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest

import aioshard
from tests.servers import need_package
from tests.support import DATA

np = need_package("numpy")
pa = need_package("pyarrow")
pq = need_package("pyarrow.parquet")
petastorm = need_package("aioshard.compat.petastorm")

pytestmark = pytest.mark.filterwarnings("ignore:.*make_(batch_)?reader:UserWarning")

NUMBERS = ["01", "02", "10"]
DAYS = ["2020-01-01", "2020-01-02", "2020-01-10"]


@pytest.fixture(params=["make_reader", "make_batch_reader"])
def make(request):
    return getattr(petastorm, request.param)


def write(folder, values):
    """The column `k`: partitions from a list of texts, or else a stored array."""
    if not isinstance(values, list):
        pq.write_table(pa.table({"id": range(len(values)), "k": values}), folder / "a.parquet")
        return folder
    for number, text in enumerate(values):
        (folder / f"k={text}").mkdir()
        pq.write_table(pa.table({"id": [number]}), folder / f"k={text}" / "a.parquet")
    return folder


def ids(reader):
    with reader:
        return sorted(int(number) for item in reader for number in np.atleast_1d(item.id))


@pytest.mark.parametrize(
    ("values", "sign", "operand", "wanted"),
    [
        (NUMBERS, "=", "01", [0]),
        (NUMBERS, "<", "10", [0, 1]),
        (NUMBERS, ">", 1.5, [1, 2]),
        (NUMBERS, "in", ["01", 10], [0, 2]),
        (NUMBERS, "not in", ["01"], [1, 2]),
        (NUMBERS, "not in", [], [0, 1, 2]),
        (DAYS, "=", date(2020, 1, 1), [0]),
        (DAYS, ">", datetime(2020, 1, 1, 12), [1, 2]),
        (DAYS, "<=", np.datetime64("2020-01-02"), [0, 1]),
        (["true", "false"], "=", False, [1]),
        (["0.1", "2.5", "NaN"], "<", 1, [0]),
        (["0.1", "2.5"], "=", Decimal("0.10"), [0]),
        (["01", "other", "rest"], "in", [1, "rest"], [0, 2]),
        (pa.array([datetime(2020, 1, 1), datetime(2020, 1, 2)]), "=", "2020-01-02", [1]),
        (pa.array([date(2020, 1, 1), None]), "=", datetime(2020, 1, 1), [0]),
        (pa.array([Decimal("0.1"), Decimal("0.2")]), "=", 0.1, [0]),
    ],
)
def test_a_filter_compares_values_of_one_type(make, tmp_path, values, sign, operand, wanted):
    assert ids(make(write(tmp_path, values), filters=[("k", sign, operand)])) == wanted


@pytest.mark.parametrize(("values", "member"), [(NUMBERS, "10"), (DAYS, date(2020, 1, 10))])
def test_in_set_on_a_partition(make, tmp_path, values, member):
    chosen = petastorm.in_set({member}, "k")
    assert ids(make(write(tmp_path, values), predicate=chosen)) == [2]
    assert ids(make(tmp_path, predicate=petastorm.in_negate(chosen))) == [0, 1]


@pytest.mark.parametrize(
    ("values", "operand"),
    [
        (NUMBERS, "one"),
        (NUMBERS, date(2020, 1, 1)),
        (DAYS, 3),
        (DAYS, datetime(2020, 1, 1, tzinfo=UTC)),
    ],
)
def test_values_that_cannot_be_compared(make, tmp_path, values, operand):
    write(tmp_path, values)
    for options in (
        {"filters": [("k", "=", operand)]},
        {"predicate": petastorm.in_set([operand], "k")},
    ):
        with pytest.raises(ValueError, match=r"'k' holds .* cannot be compared"):
            ids(make(tmp_path, **options))


def test_text_is_no_list_of_choices(make, tmp_path):
    with pytest.raises(ValueError, match="needs a list"):
        make(write(tmp_path, NUMBERS), filters=[("k", "in", "10")])


@pytest.mark.parametrize("kind", ["plain", "shard", "carbon", "transform"])
def test_an_endless_batch_reader_without_rows_fails(tmp_path, kind):
    url = DATA / "petastorm" / "pycarbon_style" if kind == "carbon" else write(tmp_path, NUMBERS)
    options = {"predicate": petastorm.in_set({-1}, "id"), "schema_fields": ["id$"]}
    if kind == "shard":
        options |= {"cur_shard": 1, "shard_count": 2}
    if kind == "transform":
        need_package("pandas")
        options = {"transform_spec": petastorm.TransformSpec(lambda frame: frame[:0])}
    with petastorm.make_batch_reader(url, num_epochs=None, **options) as reader:
        rescue = threading.Timer(20, reader.stop)
        rescue.start()
        try:
            for _ in range(2):
                with pytest.raises(aioshard.SpecError, match="never give a batch"):
                    next(reader)
        finally:
            rescue.cancel()


@pytest.mark.parametrize("options", [{}, {"cur_shard": 1, "shard_count": 2}])
def test_an_endless_batch_reader_waits_for_a_rare_row(tmp_path, options):
    write(tmp_path, [str(number) for number in range(8)])
    options = {"num_epochs": None, "seed": 1, "filters": [("id", "=", 5)], **options}
    with petastorm.make_batch_reader(tmp_path, **options) as reader:
        assert [next(reader).id.tolist() for _ in range(20)] == [[5]] * 20


def test_a_reader_keeps_the_files_that_it_was_made_with(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, NUMBERS))
    with petastorm.make_batch_reader(".", shuffle_row_groups=False) as reader:
        monkeypatch.chdir(DATA / "petastorm" / "pycarbon_style")
        for _ in range(2):
            assert [number for batch in reader for number in batch.id] == list(range(len(NUMBERS)))
            reader.reset()


@pytest.mark.parametrize("path", ["plain", "predicate", "transform"])
@pytest.mark.parametrize(
    ("kind", "stored", "wanted"),
    [
        (pa.time64("ns"), 1001, time(microsecond=1)),
        (pa.list_(pa.time64("ns")), [1001], [time(microsecond=1)]),
        (pa.struct({"at": pa.time64("ns")}), {"at": 1001}, {"at": time(microsecond=1)}),
        (pa.list_(pa.string_view()), ["a"], ["a"]),
        (pa.string_view(), "a", "a"),
        (pa.map_(pa.string(), pa.int8()), [("a", 1)], [("a", 1)]),
    ],
    ids=str,
)
def test_types_that_numpy_lacks(tmp_path, path, kind, stored, wanted):
    write(tmp_path, pa.array([stored] * 4, kind))
    options, count = {}, 4
    if path == "predicate":
        options, count = {"predicate": petastorm.in_lambda(["id", "k"], lambda id, k: id != 1)}, 3
    if path == "transform" or "[ns]" in str(kind):
        need_package("pandas")
    if path == "transform":
        options = {"transform_spec": petastorm.TransformSpec(lambda frame: frame)}
    with petastorm.make_batch_reader(tmp_path, shuffle_row_groups=False, **options) as reader:
        (batch,) = reader
    assert batch.k.tolist() == [wanted] * count


def test_a_value_that_python_cannot_hold_names_its_column(tmp_path):
    write(tmp_path, pa.array([2**30], pa.date32()))
    with pytest.raises(ValueError, match=r"column 'k'.*cannot hold"):
        ids(petastorm.make_batch_reader(tmp_path, predicate=petastorm.in_set(["2020-01-01"], "k")))


def test_filters_leave_other_partitions_unread(make, tmp_path):
    write(tmp_path, NUMBERS)
    (tmp_path / "k=10" / "a.parquet").write_bytes(b"damaged")
    assert ids(make(tmp_path, filters=[("k", "<", "10")])) == [0, 1]
