"""CarbonData V3: files from the real writers, pages that they rarely write, and damage."""

import json
import struct
import tracemalloc
from datetime import date
from decimal import Decimal

import pytest

import aioshard
from aioshard import AsArrow, CorruptError, LimitError, SpecError
from tests.conftest import GOLDEN
from tests.servers import need_package
from tests.support import DATA

np, pa = need_package("numpy"), need_package("pyarrow")

from tests.formats import carbon_mutations as mutations  # noqa: E402
from tests.formats import carbon_writer as w  # noqa: E402
from tests.formats.carbon import NAME, decode, expected_rows, layout_of, noted_values  # noqa: E402
from tests.formats.carbon_writer import Chunk, Page, carbon_file, column, descriptor  # noqa: E402

COPIES, ORIGINALS = DATA / "carbondata", GOLDEN / "carbondata"
CODECS = ["snappy", "zstd", "gzip"]
BLOCK = NAME.rpartition("-")[0]
NULL = b"@NU#LL$!"


def datasets(folder):
    found = json.loads((folder / "expected.json").read_text()) if folder.is_dir() else {}
    return {name: entry for name, entry in found.get("datasets", {}).items() if "rows" in entry}


def read(spec, **options):
    with aioshard.sync.open(str(spec), **options) as reader:
        table = pa.Table.from_batches(list(reader.batches(AsArrow(None))))
    table.validate(full=True)
    return table


def check(table, folder, name):
    entry = datasets(folder)[name]
    assert (table.schema.names, table.num_rows) == (entry["columns"], entry["num_rows"])
    # As text, so that 1, 1.0 and True differ.
    rows = expected_rows(folder, entry)
    for name, found in zip(table.schema.names, table.columns, strict=True):
        assert list(map(repr, noted_values(found))) == [repr(row[name]) for row in rows], name


@pytest.fixture
def values(tmp_path):
    """Write one blocklet, and read its first column."""

    def values(columns, *chunks, codec="snappy", **options):
        chunks = [Chunk([chunk]) if isinstance(chunk, Page) else chunk for chunk in chunks]
        (tmp_path / NAME).write_bytes(carbon_file(columns, [chunks], codec, **options))
        return read(tmp_path).column(0).to_pylist()

    return values


def u16(*numbers):
    return struct.pack(f">{len(numbers)}H", *numbers)


def integers(*numbers, nulls=None):
    return w.number_page(np.array(numbers, np.int32), nulls)


def leaves(*items, width=4):
    return Page(w.with_lengths(items, width), 1, (6, 15) if width == 4 else (6,), descriptor())


def arrays(*pairs):
    return Page(np.array(pairs, ">i4").tobytes(), len(pairs), (6,), descriptor())


def structs(count):
    return Page(u16(2) * count, count, (6,), descriptor())


def keys(*numbers, **parts):
    return Page(b"".join(key.to_bytes(3) for key in numbers), len(numbers))._replace(**parts)


def delta(pages, block=BLOCK):
    details = {
        f"{blocklet}_{page}": {"id": str(blocklet), "pageId": page, "deletedRows": rows}
        for (blocklet, page), rows in pages.items()
    }
    return json.dumps({"blockletDetailsMap": details, "blockName": block}).encode()


TEXT, NUMBER = [column("c", w.STRING)], [column("c", w.INT)]
LIST = [column("c", w.ARRAY, 1), column("c.val", w.INT)]
MAPPING = [column("c", w.MAP, 1), column("c.val", w.STRUCT, 2)]
MAPPING += [column("c.val.key", w.STRING), column("c.val.value", w.INT)]


@pytest.mark.parametrize("name", datasets(COPIES))
def test_the_copies_that_a_plain_clone_has(name):
    check(read(COPIES / name), COPIES, name)


@pytest.mark.parametrize("name", datasets(ORIGINALS))
def test_golden_files_from_disk(name):
    check(read(ORIGINALS / name), ORIGINALS, name)


def test_golden_files_from_minio(golden, bucket):
    assert datasets(ORIGINALS)
    for name in datasets(ORIGINALS):
        for path in (ORIGINALS / name).iterdir():
            bucket.put(f"{name}/{path.name}", path.read_bytes())
        table = read(f"{bucket.url.rstrip('/')}/{name}/", storage_options=bucket.storage_options)
        check(table, ORIGINALS, name)


@pytest.mark.parametrize(
    ("name", "feature"),
    [("2016_format_v1", "format version 1"), ("2017_global_dictionary", "global dictionary")],
)
def test_old_golden_files_are_refused(golden, name, feature):
    with pytest.raises(SpecError, match=feature) as caught:
        read(ORIGINALS / "unsupported" / name)
    assert caught.value.url.endswith(".carbondata")


def test_types():
    schema = read(COPIES / "sdk-2.3.2/scalars_zstd_dict").schema
    assert " ".join(map(str, schema.types)) == (
        "int32 string string binary bool int8 int16 int32 int64 float double decimal128(9, 2) "
        "decimal128(18, 4) decimal128(38, 10) date32[day] timestamp[ms, tz=UTC]"
    )
    with aioshard.sync.open(str(COPIES / "sdk-2.3.2/nested")) as reader:
        rows = list(reader)
    members = {"st": {"x": 1, "y": "y1", "z": 0.5}, "sa": {"n": 1, "v": [0, 1]}}
    assert rows[1] == {"id": 1, "m": {"k0": 0, "k1": 1}, **members}
    assert rows[3] == {"id": 3, "st": None, "m": None, "sa": None}


def test_chosen_columns():
    folder = COPIES / "sdk-2.3.2/nested"
    assert read(folder, columns=["m", "id"]).to_pylist() == (
        read(folder).select(["m", "id"]).to_pylist()
    )


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("page_rows", [True, False])
def test_numbers_over_pages_and_blocklets(tmp_path, codec, page_rows):
    draw = np.random.default_rng(0)
    columns = {f"i{bits}": draw.integers(-(2**bits), 2**bits, 250) for bits in (7, 15, 23, 31, 63)}
    columns |= {f"d{bits}": -(2**62) + draw.integers(0, 2**bits, 250) for bits in (7, 15, 23, 31)}
    columns["f"] = np.ma.array(draw.random(250, np.float32), mask=np.arange(250) % 90 == 50)
    data = w.numeric_file(columns, codec, page=40, blocklet=100, page_rows=page_rows)
    (tmp_path / NAME).write_bytes(data)
    assert read(tmp_path).equals(pa.table(columns))


def test_opening_reads_both_ends_at_once_and_more_only_if_it_must():
    asked = []
    data = w.numeric_file({"x": np.random.default_rng(0).random(50_000)})
    layout_of(data, asked=asked)
    assert asked == [[(0, 16384), (len(data) - 16384, len(data))]]
    columns = [column("c" * 20_000, w.INT)]
    data, asked = carbon_file(columns, [[Chunk([integers(7)])]] * 1000), []
    layout = layout_of(data, asked=asked)
    assert (layout.schema.names, len(layout.row_groups), len(asked)) == (["c" * 20_000], 1000, 3)


def test_a_file_without_rows():
    table = decode(carbon_file(MAPPING, []))
    assert (table.num_rows, table.schema.types) == (0, [pa.map_(pa.string(), pa.int32())])


def test_hidden_columns_are_left_out():
    columns = [column("b", w.INT, ordinal=1), column("dummy", w.INT, hidden=True), *NUMBER]
    chunks = [Chunk([integers(number)]) for number in (1, 2, 3)]
    assert str(decode(carbon_file(columns, [chunks])).to_pylist()) == "[{'c': 3, 'b': 1}]"


@pytest.mark.parametrize(("kind", "encoders", "width"), [(w.STRING, (), 2), (w.VARCHAR, (14,), 4)])
@pytest.mark.parametrize(
    "texts",
    [
        ["ab", "cd", None, "", "", "", "é", "", "@NU#LL$?"],
        ["", "", ""],
        ["ab", "", "abcd"],  # As long as three of the first.
        ["\0", "a\0\0b", "", "\0\1a"],
        ["x" * 256, "y", "z" * 32_000, ""],
    ],
)
def test_strings_of_any_length(values, kind, encoders, width, texts):
    plain = w.with_lengths([NULL if text is None else text.encode() for text in texts], width)
    assert values([column("c", kind)], Page(plain, len(texts), encoders)) == texts


@pytest.mark.parametrize("kind", [19, w.BINARY])
def test_binary_in_either_kind_of_page(values, kind):
    plain, expected = w.with_lengths([b"\xff\0", b"", b"\0"], 4), [b"\xff\0", None, b"\0"]
    assert values([column("c", kind)], Page(plain, 3, (14,))) == expected
    assert values([column("c", kind)], Page(plain, 3, (6,), descriptor(19, 19))) == expected


@pytest.mark.parametrize("long_values", [False, True])
def test_a_dictionary_with_runs_and_row_ids(values, long_values):
    row_ids = (8).to_bytes(4) + u16(5, 1, 4, 0) + u16(1)  # 5, 1 to 4, 0.
    page = keys(1, 2, 70_000, rows=6, encoders=(3, 2), row_ids=row_ids, runs=u16(0, 1, 1, 3, 4, 2))
    chunk = Chunk([page], {2: b"a", 70_000: b"b"}, long_values)
    assert values(TEXT, chunk) == ["b", "a", "a", "a", "b", None]


def test_nulls_count_rows_after_row_ids_are_undone(values):
    page = integers(1, 2, 3, nulls=[True])._replace(row_ids=(6).to_bytes(4) + u16(2, 0, 1))
    assert values(NUMBER, page) == [None, 3, 1]


@pytest.mark.parametrize("codec", CODECS)
def test_empty_arrays_and_maps(values, codec):
    nothing = Page(b"", 0, (7,), descriptor(5, 14))
    parents = Chunk([arrays((2, 0), (0, 0), (1, 2), (1, 3)), arrays((0, 0))])
    children = Chunk([integers(1, 2, 0, 4, nulls=[False, False, True]), nothing])
    assert values(LIST, parents, children, codec=codec) == [[1, 2], [], None, [4], []]
    assert values(MAPPING, arrays((0, 0)), structs(0), leaves(), nothing, codec=codec) == [[]]


def test_an_array_page_with_more_elements_than_a_page_has_rows(values):
    page = w.number_page(np.arange(100_000, dtype=np.int32), np.arange(100_000) == 99_999)
    assert values(LIST, arrays((100_000, 0)), page) == [[*range(99_999), None]]


@pytest.mark.parametrize("width", [2, 4])
def test_nested_decimals_and_dates(values, width):
    tagged = [b"\2\xff\x7f", b"", b"\0\7", b"\3\xfb", b"\2" + (10**38 - 1).to_bytes(16)]
    columns = [LIST[0], column("c.val", w.DECIMAL, decimal=(38, 2))]
    expected = [Decimal("-1.29"), None, Decimal(7), Decimal("-0.01"), Decimal("9" * 36 + ".99")]
    assert values(columns, arrays((5, 0)), leaves(*tagged, width=width)) == [expected]
    days = leaves(b"\xc0\0\0\0", b"", b"\x80\0\0\1", width=width)
    columns = [LIST[0], column("c.val", w.DATE)]
    assert values(columns, arrays((3, 0)), days) == [[date(1970, 1, 2), None, None]]


@pytest.mark.parametrize(("precision", "width"), [(19, 9), (21, 9), (22, 10), (31, 13), (36, 16)])
def test_wide_decimals(values, precision, width):
    numbers = [1 - 10**precision, -1, 0, 10**precision - 1]
    plain = b"".join(number.to_bytes(width, signed=True) for number in numbers)
    columns = [column("c", w.DECIMAL, decimal=(precision, 0))]
    assert values(columns, Page(plain, 4, (6,), descriptor(10, 10))) == numbers


@pytest.mark.parametrize("page_rows", [True, False])
def test_several_deltas_over_pages_and_blocklets(tmp_path, page_rows):
    data = w.numeric_file({"x": np.arange(25)}, page=4, blocklet=10, page_rows=page_rows)
    older = {"blockName": BLOCK, "blockletDetails": [{"id": "1", "pageId": 2, "deletedRows": [1]}]}
    files = {
        NAME: data,
        f"{BLOCK}-5.deletedelta": delta({(0, 0): [3, 0], (0, 2): [1], (2, 0): [0, 1, 2, 3]}),
        f"{BLOCK}-6.deletedelta": delta({(0, 0): [0, 1], (1, 0): [], (2, 1): [0]}),
        f"{BLOCK}-7.deletedelta": json.dumps(older).encode(),
        f"{BLOCK}2-5.deletedelta": delta({(0, 0): [2]}, f"{BLOCK}2"),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(aioshard.SpecError, match="belong to 0 data files"):
        read(tmp_path)
    (tmp_path / f"{BLOCK}2-1.carbondata").write_bytes(data)
    assert read(tmp_path / NAME)["x"].to_pylist() == [2, 4, 5, 6, 7, 8, *range(10, 19)]
    (tmp_path / f"{BLOCK}2-2.carbondata").write_bytes(data)
    with pytest.raises(aioshard.SpecError, match="belong to 2 data files"):
        read(tmp_path)


@pytest.mark.parametrize("page_rows", [True, False])
@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"\xff",
        json.dumps({"blockName": BLOCK}).encode(),
        delta({(1, 0): [0]}),
        delta({(0, 2): [0]}),
        delta({(0, 0): [4]}),
        delta({(0, 0): [-1]}),
        delta({(0, 0): [0]}, "part-9"),
    ],
)
def test_doubtful_deltas_are_refused(content, page_rows):
    data = w.numeric_file({"x": np.arange(8)}, page=4, page_rows=page_rows)
    with pytest.raises(CorruptError, match="deletedelta"):
        decode(data, deletions={f"{BLOCK}-5.deletedelta": content})


def test_deltas_beside_a_renamed_file_are_refused():
    data = w.numeric_file({"x": np.arange(8)})
    with pytest.raises(SpecError, match="renamed"):
        decode(data, "train.carbondata", {f"{BLOCK}-5.deletedelta": delta({(0, 0): [0]})})


@pytest.mark.parametrize(
    ("feature", "columns", "page", "options"),
    [
        ("format version 4", NUMBER, integers(1), {"header": {1: 4}}),
        ("streaming", NUMBER, integers(1), {"header": {3: False}}),
        ("compressor 'brotli'", NUMBER, integers(1), {"codec": "brotli"}),
        ("column type 99", [column("c", 99)], integers(1), {}),
        ("nested more than", [LIST[0]] * 5000, integers(1), {}),
        ("global dictionary", TEXT, Page(b"\1", 1, (0, 2)), {}),
        ("sort columns", NUMBER, Page(b"\1", 1), {}),
        ("measures", [column("c", w.INT, dimension=False)], Page(b"\1", 1), {}),
        ("DELTA", NUMBER, Page(b"\1", 1, (1,)), {}),
        ("BIT_PACKED", NUMBER, Page(b"\1", 1, (4,)), {}),
        ("RLE_INTEGRAL", NUMBER, Page(b"\1", 1, (9,)), {}),
        ("DIRECT_STRING", TEXT, Page(b"\1", 1, (10,)), {}),
        ("BOOL_BYTE", NUMBER, Page(b"\1", 1, (12,)), {}),
    ],
)
def test_unsupported_features_are_named(values, feature, columns, page, options):
    with pytest.raises(SpecError, match=feature) as caught:
        values(columns, page, **options)
    assert caught.value.url.endswith(NAME)


@pytest.mark.parametrize(
    ("cause", "columns", "chunks"),
    [
        ("UTF-8", TEXT, [Page(w.with_lengths([b"\xff"]), 1)]),
        ("lengths", TEXT, [Page(w.with_lengths([b"a", b"b"]), 1)]),
        ("lengths", TEXT, [Page(u16(9) + b"a", 1)]),
        ("not in the local dictionary", TEXT, [Chunk([keys(3)], {2: b"a", 4: b"b"})]),
        ("not in the local dictionary", TEXT, [Chunk([keys(999)], {7: b"a"})]),
        ("runs", TEXT, [Chunk([keys(2, runs=u16(0, 65535))], {2: b"a"})]),
        ("row ids", NUMBER, [integers(1, 2)._replace(row_ids=(4).to_bytes(4) + u16(1, 1))]),
        ("row ids", NUMBER, [integers(1, 2)._replace(row_ids=(4).to_bytes(4) + u16(0, 999, 0))]),
        ("claims 2000000000 rows", NUMBER, [integers(1)._replace(rows=2 * 10**9)]),
        ("more bytes than it can hold", NUMBER, [integers(1)._replace(compressed=b"\xff\xff\x7f")]),
        ("years", [column("c", w.TIMESTAMP)], [w.number_page(np.array([2**62]))]),
        ("years", [column("c", w.DATE)], [Page((2).to_bytes(4), 1, (0,))]),
        ("digits", [column("c", w.DECIMAL, decimal=(2, 0))], [integers(100)]),
        ("do not fit its column's type", NUMBER, [w.number_page(np.array([1.5]))]),
        ("follow one another", LIST, [arrays((1, 0), (1, 0)), integers(1, 2)]),
        ("for 2000000000 values", LIST, [arrays((2 * 10**9, 0)), integers(1)]),
        ("null key", MAPPING, [arrays((1, 0)), structs(1), leaves(NULL), integers(1)]),
    ],
)
def test_damage_is_named(values, cause, columns, chunks):
    with pytest.raises(CorruptError, match=cause) as caught:
        values(columns, *chunks)
    assert caught.value.url.endswith(NAME)


@pytest.mark.parametrize("codec", CODECS)
def test_a_bomb_is_not_unpacked(codec):
    data = carbon_file(NUMBER, [[Chunk([integers(1)._replace(plain=bytes(20 << 20))])]], codec)
    tracemalloc.start()
    try:
        with pytest.raises(CorruptError, match="more than its rows can fill"):
            decode(data)
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


def test_a_dictionary_cannot_expand_without_limit(values):
    chunk = Chunk([keys(2, rows=32_000, runs=u16(0, 32_000))], {2: b"x" * 100_000}, True)
    with pytest.raises(LimitError, match="expand"):
        values([column("c", w.VARCHAR)], chunk)


def test_every_cut_is_noticed():
    data = next((COPIES / "sdk-2.3.2/nested").glob("*.carbondata")).read_bytes()
    for size in range(len(data)):
        with pytest.raises(CorruptError, match=NAME):
            decode(data[:size])


@pytest.mark.parametrize("damage", [mutations.damaged_files, mutations.damaged_pages])
def test_mutations_give_rows_or_our_errors(damage):
    outcomes = [damage(path.read_bytes(), range(25)) for path in mutations.FILES]
    assert {"rows", "CorruptError"} <= set().union(*outcomes)


@pytest.mark.parametrize("even", [None, "drop"])
@pytest.mark.parametrize("shuffle", [False, True])
def test_it_shuffles_splits_and_resumes_around_deleted_rows(tmp_path, shuffle, even):
    for name, numbers in (NAME, np.arange(62)), ("part-1-0-1.carbondata", np.arange(62, 122)):
        (tmp_path / name).write_bytes(w.numeric_file({"x": numbers}, page=4, blocklet=10))
    (tmp_path / f"{BLOCK}-5.deletedelta").write_bytes(delta({(0, 0): [3], (2, 1): [0]}))
    live = [number for number in range(122) if number not in (3, 24)]

    def reader(**more):
        order = {"shuffle": shuffle, "shuffle_buffer": 1000, "even": even}
        return aioshard.sync.open(tmp_path, transform=lambda row: row["x"], **order, **more)

    assert (list(reader()) == live) != shuffle
    seen, states = [], []
    for rank in range(3):
        with reader(rank=rank, world_size=3) as first:
            taken = [next(first) for _ in range(14)]
            states.append(first.state_dict())
            assert list(reader(rank=rank, world_size=3, state=states[-1])) == list(first)
        seen += taken
    for rank in range(2):
        seen += reader(rank=rank, world_size=2, state=states)
    assert sorted(seen) == live
