"""Petastorm's and pycarbon's data sets: the pickled schema, and the codecs that it names."""

import hashlib
import io
import json
import pickle
import random
import struct
import sys
import tracemalloc
import zipfile
import zlib
from contextlib import contextmanager
from decimal import Decimal

import pytest

import aioshard
from tests.conftest import GOLDEN
from tests.servers import need_package
from tests.support import DATA, expected, read, run_python

np = need_package("numpy")
pa = need_package("pyarrow")
pq = need_package("pyarrow.parquet")
cv2 = need_package("cv2")
unischema = need_package("aioshard.formats.columnar.unischema")

pytestmark = pytest.mark.anyio

KEY = b"dataset-toolkit.unischema.v1"
COPIES = DATA / "petastorm"
ALL_CODECS = COPIES / "v0.13.1_all_codecs"


def data_sets(folder):
    return list(expected(folder)["datasets"]) if folder.is_dir() else []


def notation(value):
    if isinstance(value, np.ndarray):
        digest = hashlib.sha256(value.tobytes()).hexdigest()
        return {"dtype": value.dtype.str, "shape": list(value.shape), "sha256": digest}
    return str(value) if isinstance(value, Decimal) else value


def check(folder, name, records):
    entry = expected(folder)["datasets"][name]
    by_id = {record["id"]: record for record in records}
    assert len(records) == len(by_id) == entry["num_rows"]
    for row in map(json.loads, (folder / entry["rows"]).read_text().splitlines()):
        record = by_id[row["id"]]
        assert {column: notation(value) for column, value in record.items()} == row
        for field in entry["fields"]:
            if (value := record[field["name"]]) is None:
                continue
            dtype = Decimal if field["dtype"] == "Decimal" else getattr(np, field["dtype"])
            assert (value.dtype.type if field["shape"] else type(value)) is dtype
            assert not field["shape"] or value.flags.writeable


@pytest.mark.parametrize("name", data_sets(COPIES))
async def test_the_copies_that_a_plain_clone_has(name):
    check(COPIES, name, await read(COPIES / name))


@pytest.mark.parametrize("store", ["disk", "bucket"], indirect=True)
async def test_every_golden_data_set(golden, store):
    folder = golden / "petastorm"
    assert len(data_sets(folder)) >= 8
    for name in data_sets(folder):
        for file in expected(folder)["datasets"][name]["files"]:
            store.put(f"{name}/{file}", (folder / name / file).read_bytes())
        records = await read(f"{store.url}/{name}", storage_options=store.storage_options)
        check(folder, name, records)


@pytest.mark.parametrize("name", data_sets(GOLDEN / "petastorm"))
def test_each_release_declares_its_fields(name):
    entry = expected(GOLDEN / "petastorm")["datasets"][name]
    with aioshard.sync.open(GOLDEN / "petastorm" / name) as reader:
        found = {column.name: json.loads(column.metadata[b"unischema"]) for column in reader.schema}
    for position, field in enumerate(entry["fields"]):
        codec = field["codec"] and field["codec"]["name"]
        assert found.pop(field.pop("name")) == field | {
            "codec": codec,
            "schema": entry["schema_name"],
            "position": position,
        }
    assert not found


def metadata_file(pickled):
    sink = io.BytesIO()
    pq.write_metadata(pa.schema([("x", pa.int8())], metadata=pickled and {KEY: pickled}), sink)
    return sink.getvalue()


def pickled_schema(dtype="cnumpy\nuint8\n", codec="N", shape=")"):
    """A schema with the one field `x`, from the opcodes of its parts."""
    if codec.endswith("Codec"):
        codec = f"cpetastorm.codecs\n{codec}\n)\x81"
    field = f"cpetastorm.unischema\nUnischemaField\n(Vx\n{dtype}{shape}{codec}\x88t\x81"
    fields = f"ccollections\nOrderedDict\n)RVx\n{field}s"
    state = f"(V_name\nVS\nV_fields\n{fields}d"
    return f"cpetastorm.unischema\nUnischema\n)\x81{state}b.".encode("latin1")


def field(dtype="uint8", **parts):
    dtype = dtype if "\n" in dtype else f"cnumpy\n{dtype}\n"
    return unischema.read_unischema(metadata_file(pickled_schema(dtype, **parts)), "u")["x"]


def data_set(folder, pickled, values):
    (folder / "_common_metadata").write_bytes(metadata_file(pickled))
    pq.write_table(pa.table({"x": values}), folder / "a.parquet")
    return folder


@contextmanager
def little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


def saved(save, *arrays, **named):
    sink = io.BytesIO()
    save(sink, *arrays, **named)
    return sink.getvalue()


async def test_metadata_without_a_unischema_changes_nothing(tmp_path):
    assert await read(data_set(tmp_path, None, [b"a"])) == [{"x": b"a"}]


async def test_a_pickle_imports_and_runs_nothing(tmp_path, monkeypatch):
    (tmp_path / "own_codecs.py").write_text("NdarrayCodec = object")
    monkeypatch.syspath_prepend(tmp_path)
    (folder := tmp_path / "data").mkdir()
    call = f"cos\nmkdir\n(V{tmp_path}/ran\ntR"
    for codec in call, "cown_codecs\nNdarrayCodec\n)\x81":
        records = await read(data_set(folder, pickled_schema(codec=codec), [b"as stored"]))
        assert records == [{"x": b"as stored"}]
    with pytest.raises(aioshard.CorruptError, match="other than a Unischema") as caught:
        await read(data_set(folder, f"{call}.".encode(), [b""]))
    assert caught.value.url.endswith("_common_metadata")
    assert "own_codecs" not in sys.modules
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "pickled",
    [
        pytest.param(b"Nr\xff\xff\xff\x7f.", id="a large memo index"),
        pytest.param(b"Np" + b"9" * 30 + b"\n.", id="a larger one"),
        pytest.param(b"\x8e" + struct.pack("<Q", 1 << 40) + b".", id="a long string"),
        pytest.param(b"\x96" + struct.pack("<Q", 1 << 33) + b".", id="a long bytearray"),
        pytest.param(b"})" + b"\x85" * 50_000 + b"Ns.", id="a deep key"),
        pytest.param(b"})" + b"2\x86" * 100 + b"Ns.", id="a key that takes for ever to hash"),
        pytest.param(b"]2a.", id="a cycle"),
        pytest.param(b"Pid\n.", id="a persistent id"),
        pytest.param(b"S'\\q'\n.", id="a bad escape"),
        pytest.param(pickled_schema()[:-1], id="cut"),
        pytest.param(pickled_schema(shape="(" + "N" * 100 + "t"), id="a long shape"),
        pytest.param(pickled_schema(dtype="]2a"), id="a cycle for a dtype"),
    ],
)
def test_a_bad_pickle_is_refused_cheaply(pickled):
    data = metadata_file(pickled)
    with little_memory(), pytest.raises(aioshard.CorruptError, match="pickled Unischema"):
        unischema.read_unischema(data, "u")


def mutations(data, count):
    draw = random.Random(0)
    for _ in range(count):
        changed = bytearray(data)
        for _ in range(draw.randint(1, 3)):
            changed[draw.randrange(len(data))] = draw.randrange(256)
        yield bytes(changed[: draw.choice([None, None, None, draw.randrange(1, len(data))])])


def test_damaged_metadata_gives_fields_or_our_error():
    whole = (ALL_CODECS / "_common_metadata").read_bytes()
    pickled = pq.read_metadata(pa.BufferReader(whole)).metadata[KEY]
    refused = 0
    for data in b"", *mutations(whole, 200), *map(metadata_file, mutations(pickled, 500)):
        try:
            fields = unischema.read_unischema(data, "u") or {}
        except aioshard.CorruptError:
            refused += 1
        else:
            json.dumps([each.describe() for each in fields.values()])
    assert 100 < refused < 700


def test_damaged_values_give_arrays_or_a_value_error():
    fields = unischema.read_unischema((ALL_CODECS / "_common_metadata").read_bytes(), "u")
    with pq.ParquetFile(next(ALL_CODECS.glob("part=0/*"))) as file:
        row = file.read().to_pylist()[1]
    heavy = [each for each in fields.values() if each.is_heavy]
    assert len(heavy) == 8
    for each in heavy:
        refused = 0
        with little_memory():
            for data in b"", "text", *mutations(row[each.name], 200):
                try:
                    assert isinstance(each.decode([data])[0], np.ndarray)
                except ValueError:
                    refused += 1
        assert refused > 20


def lying_values():
    npy = saved(np.save, np.zeros(1)).replace(b"(1,), }" + b" " * 9, b"(1000000000,), }")
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as npz:
        npz.writestr("arr.npy", npy)
    png, jpeg = (
        cv2.imencode(kind, np.zeros((7, 7), "u1"))[1].tobytes() for kind in (".png", ".jpg")
    )
    header = b"IHDR" + struct.pack(">II", 30_000, 30_000) + png[24:29]
    png = png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    jpeg = jpeg.replace(b"\x08\0\x07\0\x07", b"\x08" + struct.pack(">HH", 30_000, 30_000))
    return [
        ("NdarrayCodec", npy, "does not agree"),
        ("CompressedNdarrayCodec", archive.getvalue(), "does not agree"),
        ("NdarrayCodec", saved(np.save, np.array([{}])), "pickled objects"),
        ("CompressedImageCodec", png, "claims 30000 × 30000"),
        ("CompressedImageCodec", jpeg, "claims 30000 × 30000"),
    ]


@pytest.mark.parametrize(
    ("codec", "value", "reason"), lying_values(), ids=["npy", "npz", "objects", "png", "jpeg"]
)
async def test_a_header_is_checked_before_anything_is_allocated(tmp_path, codec, value, reason):
    with pytest.raises(aioshard.CorruptError, match=reason) as caught:
        await read(data_set(tmp_path, pickled_schema(codec=codec), [value]))
    assert caught.value.url.endswith("a.parquet")


@pytest.mark.parametrize(
    "array",
    [
        np.array(3.5),
        np.zeros((0, 3)),
        np.arange(6, dtype=">i2").reshape(2, 3).T,
        np.array(["é", "long"]),
        np.array(["2020-01-01"], "datetime64[ns]"),
        np.array([(1, [2.0, 3.0])], [("a", "i4"), ("b", "f8", 2)]),
    ],
)
def test_arrays_come_back_as_they_were_saved(array):
    for codec, data in [
        ("NdarrayCodec", saved(np.save, array)),
        ("NdarrayCodec", saved(np.lib.format.write_array, array, version=(2, 0))),
        ("CompressedNdarrayCodec", saved(np.savez_compressed, arr=array)),
    ]:
        found, null = field(codec=codec).decode([data, None])
        np.testing.assert_array_equal(found, array, strict=True)
        assert null is None


@pytest.mark.parametrize(
    ("suffix", "flags"),
    [
        (".png", [cv2.IMWRITE_PNG_COMPRESSION, 9]),
        (".jpeg", [cv2.IMWRITE_JPEG_PROGRESSIVE, 1, cv2.IMWRITE_JPEG_OPTIMIZE, 1]),
        (".tiff", []),
    ],
)
def test_a_blank_image_is_not_taken_for_a_lie(suffix, flags):
    data = cv2.imencode(suffix, np.zeros((2000, 2000), "u1"), flags)[1].tobytes()
    codec = f"cpetastorm.codecs\nCompressedImageCodec\n)\x81(V_image_codec\nV{suffix}\ndb"
    assert field(codec=codec).decode([data])[0].shape == (2000, 2000)


def test_opencv_is_needed_only_for_images():
    script = """
        import sys, aioshard
        sys.modules["cv2"] = None
        print(len(list(aioshard.sync.open(sys.argv[1], columns=["id", "packed"]))))
        try:
            list(aioshard.sync.open(sys.argv[1], on_error="skip"))
        except aioshard.SpecError as error:
            print("aioshard[columnar]" in str(error))
    """
    assert run_python(script, ALL_CODECS).split() == ["12", "True"]


@pytest.mark.parametrize(
    ("dtype", "stored", "wanted"),
    [
        ("uint8", 200, np.uint8(200)),
        ("bool", True, np.True_),
        ("string_", "é", np.bytes_("é".encode())),
        ("datetime64", "2020-01-02", np.datetime64("2020-01-02")),
        ("cbuiltins\nfloat\n", 1, np.float64(1)),
        (pickle.dumps(np.dtype("f4"), 0)[:-1].decode(), 0.5, np.float32(0.5)),
        ("cdecimal\nDecimal\n", "1.50", Decimal("1.50")),
        ("cown\nType\n", 3, 3),
        ("int16", [1, 2], np.array([1, 2], "i2")),
        ("str_", ["a", "bc"], np.array(["a", "bc"])),
    ],
)
def test_native_values_take_the_type_of_the_schema(dtype, stored, wanted):
    null, found = field(dtype).decode([None, stored])
    assert (null, type(found)) == (None, type(wanted))
    np.testing.assert_array_equal(found, wanted, strict=True)


def test_the_old_names_of_the_package():
    codec = "cav.ml.dataset_toolkit.codecs\nNdarrayCodec\n)\x81"
    assert field(codec=codec).describe()["codec"] == "NdarrayCodec"


@pytest.mark.parametrize(
    ("dtype", "text", "wanted", "misfit"),
    [
        ("uint8", "7", 7, "300"),
        ("float32", "0.5", 0.5, "x"),
        ("bool_", "false", False, "no"),
        ("cdecimal\nDecimal\n", "1.50", Decimal("1.50"), "NaN"),
        ("datetime64", "2020-01-02", "2020-01-02", "soon"),
    ],
)
def test_a_partition_folder_has_the_type_of_its_field(dtype, text, wanted, misfit):
    assert repr(field(dtype).from_text(text)) == repr(wanted)
    assert field(dtype).from_text(None) is None
    with pytest.raises(ValueError, match="does not fit the field 'x'"):
        field(dtype).from_text(misfit)
