"""Ray runs elsewhere, so each test sends a function to its driver and checks what comes back."""

import gzip
import json
import os
import signal
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest

import aioshard
from aioshard.testing import FarStore
from tests.formats.framing import END_MARKER, MAGIC, member, mxnet
from tests.ray.test_ray_host import isolated_ray, unroutable_attempts
from tests.servers import need_package
from tests.support import lines, numbered, run_python, write


@pytest.fixture(scope="module")
def on_ray():
    need_package("ray")
    with isolated_ray() as call:
        call(keep_order)
        yield call
        assert call(unroutable_attempts) == 0


def keep_order():
    import ray.data

    ray.data.DataContext.get_current().execution_options.preserve_order = True


def read(spec, **options):
    import aioshard.ray

    return aioshard.ray.read(spec, **options)


def rows_of(spec, **options):
    return read(spec, **options).take_all()


def error_of(function, *arguments, **options):
    with pytest.raises(Exception) as caught:  # noqa: PT011
        function(*arguments, **options)
    error = caught.value
    kinds = {kind.__name__ for kind in type(error).__mro__}
    return SimpleNamespace(kinds=kinds, text=str(error), url=getattr(error, "url", None))


def write_tsv(spec, count):
    rows = [[f"key{number}", f"é{number}"] for number in range(count)]
    with aioshard.sync.create(spec, index=True) as writer:
        writer.write_many(rows)
    return [{"f0": key, "f1": value} for key, value in rows]


def read_from_store(folder, pattern, **options):
    import ray

    with FarStore(folder) as store:
        dataset = read(f"{store.url}/{pattern}", storage_options=store.storage_options, **options)
        store.reset_stats()
        done = dataset.materialize()
        blocks = ray.get(
            [ref for part in done.iter_internal_ref_bundles() for ref in part.block_refs]
        )
        return SimpleNamespace(
            rows=[row for block in blocks for row in block.to_pylist()],
            blocks=len(blocks),
            files=sorted(dataset.input_files()),
            tasks=store.stats(),
        )


def test_a_numbered_set_of_tsv_is_listed_by_the_driver_alone(on_ray, tmp_path):
    rows = write_tsv(tmp_path / "train@4.tsv", 400)
    found = on_ray(read_from_store, tmp_path, "train@4.tsv", override_num_blocks=3)
    assert found.rows == [row for shard in range(4) for row in rows[shard::4]]
    assert found.files == [f"s3://data/train-0000{shard}-of-00004.tsv" for shard in range(4)]
    assert (found.tasks.lists, found.tasks.heads, found.blocks) == (0, 0, 3)


def test_more_blocks_than_shards_fetch_nothing_twice(on_ray, tmp_path):
    records = numbered(1000)
    files = {f"{n}.txt.gz": gzip.compress(lines(records[n * 500 :][:500])) for n in range(2)}
    found = on_ray(read_from_store, write(tmp_path, files), "*.gz", override_num_blocks=10)
    assert found.rows == [{"text": record} for record in records]
    assert (found.blocks, found.tasks.bytes_sent) == (10, sum(map(len, files.values())))


def with_task(line):
    import ray

    return {"number": int(line.rstrip(".")), "task": ray.get_runtime_context().get_task_id()}


def test_more_tasks_than_shards(on_ray, tmp_path):
    write(tmp_path, {"a.txt": lines(numbered(2000, width=9999))})
    rows = on_ray(rows_of, tmp_path, transform=with_task, override_num_blocks=7)
    assert [row["number"] for row in rows] == list(range(2000))
    assert len({row["task"] for row in rows}) == 3  # One for each piece of 8 MiB or less.


def die_once(folder, line):
    """Ends its worker at one record, when the driver has had some of this task's blocks."""
    if line.startswith("a2500.") and not (folder / "died").exists():
        deadline = time.monotonic() + 30
        while not (folder / "received").exists():
            assert time.monotonic() < deadline, "the driver has received nothing"
            time.sleep(0.01)
        (folder / "died").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return line


def read_through_a_death(folder, **options):
    import ray.data

    received = []
    with patch.object(ray.data.DataContext.get_current(), "target_max_block_size", 20_000):
        dataset = read(folder / "*.txt", transform=partial(die_once, folder), **options)
    for batch in dataset.iter_batches(batch_size=None, prefetch_batches=0):
        received += list(batch["text"])
        (folder / "received").touch()
    return received


def test_a_retried_task_repeats_no_record(on_ray, tmp_path):
    records = numbered(3000, "a", width=999)
    write(tmp_path, {"a.txt": lines(records)})
    assert on_ray(read_through_a_death, tmp_path, override_num_blocks=1) == records
    assert (tmp_path / "died").exists()


def test_recordio(on_ray, tmp_path):
    payloads = [b"", b"zeros\0\0", MAGIC + b"in parts", *(bytes([n]) * n for n in range(50))]
    write(tmp_path, {"a.rec": mxnet(payloads[:20]), "b.rec": mxnet(payloads[20:])})
    assert on_ray(rows_of, tmp_path) == [{"bytes": payload} for payload in payloads]


def test_carbondata(on_ray, golden):
    folder = golden / "carbondata"
    expected = (folder / "rows/sdk-2.3.2_deleted_rows.jsonl").read_text().splitlines()
    assert on_ray(rows_of, folder / "sdk-2.3.2/deleted_rows") == list(map(json.loads, expected))
    rows = on_ray(rows_of, folder / "sdk-2.3.2/blocklets", columns=["id"], override_num_blocks=4)
    assert rows == [{"id": number} for number in range(46)]


def is_even(row):
    return row["id"] % 2 == 0


def with_tensor(row):
    import numpy as np

    return {"id": row["id"], "image": np.full((2, 3), row["id"], np.uint8)}


def test_parquet_with_where_and_a_transform_to_tensors(on_ray, tmp_path):
    arrow, parquet = need_package("pyarrow"), need_package("pyarrow.parquet")
    table = arrow.table({"id": range(40), "name": numbered(40)})
    for part in range(2):
        parquet.write_table(table[part * 20 :][:20], tmp_path / f"{part}.parquet", row_group_size=8)
    assert on_ray(rows_of, tmp_path, where=is_even) == table.to_pylist()[::2]
    images = [row["image"] for row in on_ray(rows_of, tmp_path, transform=with_tensor)]
    assert [image.tolist() for image in images] == [[[n] * 3] * 2 for n in range(40)]


def as_pair(line):
    return with_tensor({"id": int(line)})["image"], line


def with_object(line):
    return {"path": Path(line)}


def with_late_tensor(line):
    return with_tensor({"id": int(line)}) | ({} if line == "2" else {"image": None})


def test_transforms_give_tensors_and_objects_anywhere(on_ray, tmp_path):
    rows = partial(on_ray, rows_of, write(tmp_path, {"a.txt": b"0\n1\n2\n"}), override_num_blocks=1)
    pairs = [(row["f0"].tolist(), row["f1"]) for row in rows(transform=as_pair)]
    assert pairs == [([[n] * 3] * 2, str(n)) for n in range(3)]
    assert rows(transform=with_object) == [{"path": Path(str(n))} for n in range(3)]
    *without, image = (row["image"] for row in rows(transform=with_late_tensor))
    assert (without, image.tolist()) == ([None, None], [[2] * 3] * 2)


def test_values_that_fit_no_column_are_refused(on_ray, tmp_path):
    write(tmp_path, {"a.jsonl": b'{"a":[1]}\n{"a":["x"]}\n'})
    assert "do not fit one Arrow schema" in on_ray(error_of, rows_of, tmp_path).text


def test_a_unischema_is_decoded_for_a_transform(on_ray, golden):
    folder = golden / "petastorm/v0.13.1_all_codecs"
    expected = list(aioshard.sync.open(folder))
    tensors = [name for name, value in expected[0].items() if getattr(value, "ndim", 0) > 1]
    assert tensors
    found = on_ray(rows_of, folder, columns=tensors, transform=dict)
    for row, other in zip(found, expected, strict=True):
        need_package("numpy.testing").assert_equal(row, {name: other[name] for name in tensors})


SAMPLE = member("a.jpg", b"\xff\0") + member("a.cls", b"7") + END_MARKER
TEXT_AND_NUMBER = [("a", None), ("b", None), (None, 7)]


@pytest.mark.parametrize(
    ("name", "data", "rows"),
    [
        ("a.jsonl", b'{"a":1}\n{"b":[2]}\n', [{"a": 1, "b": None}, {"a": None, "b": [2]}]),
        ("a.jsonl", b"1\n2\n", [{"item": 1}, {"item": 2}]),
        ("a.jsonl", b'{}\n{}\n{"a":1}\n{}\n', [{"a": None}, {"a": None}, {"a": 1}, {"a": None}]),
        ("a.jsonl", b"{}\n{}\n", [{"item": None}] * 2),
        ("a.jsonl", b'"a"\n"b"\n7\n', [{"text": t, "item": i} for t, i in TEXT_AND_NUMBER]),
        ("a.csv", b"x,y\n1,2\n", [{"x": "1", "y": "2"}]),
        ("a.tar", SAMPLE, [{"__key__": "a", "jpg": b"\xff\0", "cls": b"7"}]),
        ("a.txt", b"", []),
        ("_SUCCESS", b"", []),
    ],
    ids=[
        "objects",
        "numbers",
        "empty first",
        "all empty",
        "mixed",
        "csv",
        "tar",
        "empty shard",
        "no shard",
    ],
)
def test_columns_of_other_records(on_ray, tmp_path, name, data, rows):
    assert on_ray(rows_of, write(tmp_path, {name: data}), override_num_blocks=1) == rows


def test_a_schema_holds_in_every_task(on_ray, tmp_path):
    spec = write(tmp_path, {"a.csv": b"n,s\n1.5,007\n", "b.csv": b"n\n2\n"})
    rows = on_ray(rows_of, spec, schema="infer", override_num_blocks=2)
    assert repr(rows) == repr([{"n": 1.5, "s": "007"}, {"n": 2.0, "s": None}])


def sizes_of_blocks(spec, **options):
    from aioshard.ray.blocks import blocks

    return [len(each) for each in blocks(aioshard.sync.open(spec, **options), transformed=False)]


def test_the_native_parser_does_not_move_the_ends_of_blocks(on_ray, tmp_path):
    records = [{"n": n or None, "s": "x" * (n % 4000)} for n in range(15_000)]
    spec = write(tmp_path, {"a.jsonl": lines(map(json.dumps, records))})
    sizes = on_ray(sizes_of_blocks, spec)
    assert (sizes, sum(sizes)) == (on_ray(sizes_of_blocks, spec, where=bool), 15_000)


def test_shuffled_epochs(on_ray, tmp_path):
    records = numbered(300)
    write(tmp_path, {f"{n}.txt": lines(records[n::3]) for n in range(3)})
    found = [row["text"] for row in on_ray(rows_of, tmp_path, shuffle=True, seed=3, epochs=2)]
    assert sorted(found) == sorted(records * 2)
    assert found[:100] not in [records[n::3] for n in range(3)]


def rows_of_table(spec, **options):
    with aioshard.sync.open_indexed(spec) as table:
        dataset = read(table, **options)
    return dataset.take_all()


def test_a_table_brings_its_selection(on_ray, tmp_path):
    rows = write_tsv(tmp_path / "a.tsv", 50)
    write(tmp_path, {"a.linelist": lines(range(0, 50, 5))})
    assert on_ray(rows_of_table, tmp_path / "a.tsv", override_num_blocks=3) == rows[::5]


def test_a_task_s_error_has_our_message_and_url(on_ray, tmp_path):
    write(tmp_path, {"a.jsonl": b'{"a":1}\n', "b.jsonl": b'{"a":2}\n{oops\n{"a":3}\n'})
    with pytest.raises(aioshard.CorruptError) as plain:
        list(aioshard.sync.open(tmp_path))
    error = on_ray(error_of, rows_of, tmp_path)
    assert {"RayTaskError", "CorruptError"} <= error.kinds
    assert str(plain.value) in error.text
    assert error.url == str(tmp_path / "b.jsonl")
    assert on_ray(rows_of, tmp_path, on_error="skip") == [{"a": 1}, {"a": 2}, {"a": 3}]


def read_after_a_change(path):
    dataset = read(path)
    Path(path).write_text("something else\n")
    return dataset.take_all()


def test_tasks_read_the_version_that_was_listed(on_ray, tmp_path):
    error = on_ray(error_of, read_after_a_change, write(tmp_path, {"a.txt": b"a\n"}) / "a.txt")
    assert ("ChangedError" in error.kinds, error.url) == (True, str(tmp_path / "a.txt"))


@pytest.mark.parametrize(
    ("name", "options", "kind", "words"),
    [
        ("x@2.txt", {}, "NotFoundError", "x-00000-of-00002.txt"),
        ("pipe", {}, "SpecError", "copy it to a file"),
        ("a.txt", {"format": "avro2"}, "SpecError", "unknown format"),
        ("a.txt", {"shufle": True}, "TypeError", "shufle"),
        ("a.txt", {"rank": 0}, "ValueError", "streaming_split"),
        ("a.txt", {"world_size": 2}, "ValueError", "override_num_blocks"),
        ("a.txt", {"epochs": None}, "ValueError", "for ever"),
    ],
)
def test_bad_input_fails_at_the_call(on_ray, tmp_path, name, options, kind, words):
    os.mkfifo(write(tmp_path, {"a.txt": b"a\n"}) / "pipe")
    error = on_ray(error_of, read, tmp_path / name, **options)
    assert kind in error.kinds
    assert words in error.text


def test_ray_is_loaded_only_on_request_and_named_if_missing():
    script = """
        import sys, aioshard
        assert "ray" not in sys.modules
        sys.modules["ray"] = None
        try:
            import aioshard.ray
        except aioshard.SpecError as error:
            print(error)
    """
    assert "aioshard[ray]" in run_python(script)


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_filters(on_ray, tmp_path, suffix):
    pc, shards = need_package("pyarrow.compute"), need_package("tests.reading.test_filters")
    for key in "01", "02", "x":
        shards.write(tmp_path / f"k={key}" / f"a.{suffix}", [{"id": n} for n in range(50)])
    filters = (pc.field("k") == "01") & (pc.field("id") > 47)
    rows = on_ray(rows_of, tmp_path, filters=filters, override_num_blocks=2)
    assert rows == [{"id": 48, "k": "01"}, {"id": 49, "k": "01"}]
