"""JSON arrays, values that follow one another, and JSON Lines under the name `.json`."""

import gzip
import json
from itertools import islice

import pytest

import aioshard
from aioshard import CorruptError, LimitError, MultiRecord, SingleRecord
from aioshard.formats import Json
from aioshard.sync import open as open_sync
from tests.support import read_bytes

pytestmark = pytest.mark.anyio

DEEP = json.loads("[" * 40 + '{"a": "]"}' + "]" * 40)
ODD = [
    {"a": '"}],\\'},
    "é\\",
    [],
    [[1], {}],
    -1.5e30,
    None,
    True,
    DEEP,
    {"a": [{"a": 1}, {"a": 2}]},
]
ROWS = [{"id": n, "text": '},{"id": ' * (n % 3), "in": [{"id": 1}, {"id": 2}]} for n in range(200)]


@pytest.mark.parametrize("chunk", [1, 7, 1 << 20])
@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_an_array_gives_its_elements(chunk, indent, encoding):
    data = ("\r\n" + json.dumps(ODD, indent=indent, ensure_ascii=False)).encode(encoding)
    chunk *= 9 if indent else 1
    assert await read_bytes("a.json", data, chunk) == ODD
    assert await read_bytes("a.json.gz", gzip.compress(data), chunk) == ODD
    assert await read_bytes("a", data, chunk, format="json") == ODD


@pytest.mark.parametrize("chunk", [1, 1 << 20])
@pytest.mark.parametrize(
    ("text", "records"),
    [
        ("", []),
        (" [ ] ", []),
        ("[1, 2]\n", [1, 2]),
        ("[1, 2]\n\n[3]\n", [[1, 2], [3]]),
        ("[1][2]", [[1], [2]]),
        ('[{"a": 1}\n,{"a": 2}]', [{"a": 1}, {"a": 2}]),
        ('{"a": 1}{"a": 2} {"a": 3}', [{"a": 1}, {"a": 2}, {"a": 3}]),
        ('{\n "a": [1]\n}\n{\n "a": 2\n}\n', [{"a": [1]}, {"a": 2}]),
        ('{"a": 1,\n "b": 2}', [{"a": 1, "b": 2}]),
        ('{"a": 1}', [{"a": 1}]),
        ('1\n"a"\n22', [1, "a", 22]),
        (
            "[Infinity, 123456789012345678901234567890]",
            [float("inf"), 123456789012345678901234567890],
        ),
    ],
)
async def test_what_a_json_file_holds(text, records, chunk):
    assert await read_bytes("a.json", text.encode(), chunk) == records
    assert await read_bytes("a", text.encode(), chunk, format=Json()) == records


@pytest.mark.parametrize(
    ("text", "good", "offset", "words"),
    [
        ("[1, 23", 1, 4, "cut short"),
        ('[1, {"a": 2}', 2, 12, "never closed"),
        ("[1, 2,]", 2, 6, "where a value should be"),
        ("[1,,2]", 1, 3, "where a value should be"),
        ("[1 2]", 1, 3, "not followed by"),
        ("[1, {a}]", 1, 4, "record 2: not valid JSON"),
        ('{"a": 1},{"a": 2}', 1, 8, "where a value should be"),
        ('{"a": 1}{"a": "', 1, 8, "cut short"),
    ],
)
def test_damage_comes_after_the_records_before_it(tmp_path, text, good, offset, words):
    (tmp_path / "a").write_text(text)
    records = []
    with pytest.raises(CorruptError, match=words) as raised:
        records.extend(open_sync(tmp_path, format="json"))
    assert (len(records), raised.value.offset) == (good, offset)


def test_options(tmp_path):
    (tmp_path / "a.json").write_bytes(b'[{"a": 1,\n"b": 2}, {bad}, {"a": "%s"}]' % (b"x" * 50))
    with open_sync(tmp_path, columns=["a"], on_error="skip", positions=True) as reader:
        found = [(at.offset, at.number, record) for at, record in reader]
        assert (found, reader.stats.skipped) == ([(1, 0, {"a": 1}), (26, 2, {"a": "x" * 50})], 1)
    assert len(list(open_sync(tmp_path, max_record=59, on_error="skip"))) == 2
    with pytest.raises(LimitError):
        list(open_sync(tmp_path, max_record=58, on_error="skip"))
    (tmp_path / "a.json").write_bytes(b'[{"a":\n1}, "\xe9"]')
    assert list(open_sync(tmp_path, format=Json(encoding="cp1252"))) == [{"a": 1}, "é"]
    assert next(open_sync(tmp_path).batches(SingleRecord())).data == b'{"a":\n1}'
    assert [each.data for each in open_sync(tmp_path).batches(MultiRecord())] == [
        b'{"a": 1}\n"\xe9"\n'
    ]


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("name", ["a.json", "a.json.gz"])
@pytest.mark.parametrize("is_array", [False, True])
def test_ranks_and_resuming(tmp_path, shuffle, name, is_array):
    data = (json.dumps(ROWS) if is_array else "".join(map(json.dumps, ROWS))).encode()
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    options = {"shuffle": shuffle, "seed": 1, "shuffle_buffer": 3000, "world_size": 2}
    ranks = [list(open_sync(tmp_path, rank=rank, **options)) for rank in range(2)]
    assert sorted(ranks[0] + ranks[1], key=lambda row: row["id"]) == ROWS
    for stop in (1, 50, 99, 100):
        with open_sync(tmp_path, rank=1, **options) as reader:
            first, state = list(islice(reader, stop)), reader.state_dict()
        assert first + list(open_sync(tmp_path, rank=1, state=state, **options)) == ranks[1]


def test_a_large_array_serves_every_rank_and_resumes_at_an_offset(tmp_path):
    rows = [{"id": n, "text": "x" * 10_000} for n in range(2000)]
    size = (tmp_path / "a.json").write_text(json.dumps(rows))
    assert list(open_sync(tmp_path, rank=2, world_size=3)) == rows[2::3]
    with open_sync(tmp_path) as reader:
        first, state = list(islice(reader, 1900)), reader.state_dict()
    with open_sync(tmp_path, state=state) as reader:
        assert first + list(reader) == rows
        assert reader.stats.bytes < size / 4


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("first", ['{"a": 1}', "[1]", '{"cut": "he'])
def test_json_lines_named_json_are_read_as_jsonl_reads_them(tmp_path, shuffle, first):
    lines = [json.dumps({"id": n, "text": "x" * 10_000}) for n in range(1000)]
    (tmp_path / "a.json").write_text("\n".join([first, *lines]))
    options = {"shuffle": shuffle, "seed": 1, "rank": 1, "world_size": 2, "on_error": "skip"}

    def read(format):
        with open_sync(tmp_path, format=format, **options) as reader:
            return list(islice(reader, 9)), reader.state_dict(), list(reader)

    assert read("auto") == read("jsonl")


def test_advice_can_be_followed(tmp_path):
    rows = [["x" * (1 << 20)], ["y"]]
    (path := tmp_path / "a.json").write_text("\n".join(map(json.dumps, rows)))
    with pytest.raises(CorruptError, match="format='jsonl'"):
        list(open_sync(path))
    assert list(open_sync(path, format="jsonl")) == rows
    for text in ('[\n{"a": 1},\n{"a": 2}]', '{"a": 1}{"a": 2}'):
        (path := tmp_path / "a.jsonl").write_text(text)
        with pytest.raises(CorruptError, match="format='json'"):
            list(open_sync(path))
        assert list(open_sync(path, format="json")) == [{"a": 1}, {"a": 2}]


def test_a_table_takes_json_lines_and_refuses_an_array(tmp_path):
    (path := tmp_path / "a.json").write_text("[1]\n[2]\n")
    aioshard.sync.build_index(path)
    with aioshard.sync.open_indexed(path) as table:
        assert table[1] == [2]
    (path := tmp_path / "b.json").write_text("[1, 2]\n")
    with pytest.raises(CorruptError, match="one JSON array"):
        aioshard.sync.build_index(path)
