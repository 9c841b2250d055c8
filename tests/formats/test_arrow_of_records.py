"""`AsArrow` on records never changes a value's kind."""

import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import aioshard
from aioshard import AsArrow, CorruptError

NESTINGS = {
    "m": lambda value: value,
    "m.v": lambda value: {"v": value},
    "m[]": lambda value: [value],
    "m[].v[][]": lambda value: [None, {"v": [[], [value]]}],
}


def reader_of(path, values):
    path.write_text("".join(json.dumps({"m": value}) + "\n" for value in values))
    return aioshard.sync.open(path)


@pytest.mark.parametrize("field", NESTINGS)
@pytest.mark.parametrize("pair", [(1.5, True), (True, 1.5), (1, False), (False, 0)])
def test_booleans_and_numbers_do_not_mix(tmp_path, field, pair):
    values = list(map(NESTINGS[field], pair))
    with pytest.raises(CorruptError, match=re.escape(f"{field!r} mixes bool")):
        list(reader_of(tmp_path / "a.jsonl", values).batches(AsArrow(2)))
    with pytest.raises(CorruptError, match="one Arrow schema"):
        list(reader_of(tmp_path / "a.jsonl", values).batches(AsArrow(1)))


def test_they_may_be_in_neighbouring_fields(tmp_path):
    values = [{"a": True, "b": [1.5]}, {"a": None, "b": [2.5]}]
    [batch] = reader_of(tmp_path / "a.jsonl", values).batches(AsArrow(2))
    assert batch["m"].to_pylist() == values


def test_a_boolean_does_not_take_the_type_of_a_stored_column_in_a_mix(tmp_path):
    pairs = pa.array([[(1, True)]], pa.map_(pa.int8(), pa.bool_()))
    pq.write_table(pa.table({"m": [{"v": 1.5}], "pairs": pairs}), tmp_path / "a.parquet")

    def first_batch(weights):
        readers = [
            aioshard.sync.open(tmp_path / "a.parquet"),
            reader_of(tmp_path / "b.jsonl", [{"v": True}]),
        ]
        with aioshard.sync.mix(readers, weights) as mixed:
            return next(mixed.batches(AsArrow(1))).to_pylist()

    assert first_batch([1, 1e-9]) == [{"m": {"v": 1.5}, "pairs": [(1, True)]}]
    assert first_batch([1e-9, 1])[0]["m"]["v"] is True
