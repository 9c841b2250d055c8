import csv
import gzip
import io
import random
import re
from itertools import islice

import pytest

import aioshard
from aioshard.formats import Csv
from tests.support import Memory, read, read_bytes, until_error, write

pytestmark = pytest.mark.anyio

PART = "part-00000-5a097095-9da0-4b34-8d7d-e79c3d72cd00-c000.csv"
TABLE = [["id", "né", "note"], ["1", "a,b;c", 'say "hi"'], ["02", "", "two\r\nlines\rand\n"]]
TABLE += [["3", " x ", "end"]]
RECORDS = [dict(zip(TABLE[0], row, strict=True)) for row in TABLE[1:]]


def saved(rows=TABLE, end="\n", **dialect):
    """The writer quotes a CR only if its own line end has one, so that is swapped afterwards."""
    text = ""
    for row in rows:
        csv.writer(file := io.StringIO(), **dialect).writerow(row)
        text += file.getvalue().removesuffix("\r\n") + end
    return text


SAVED = {
    "clean": (saved().encode(), {}),
    "crlf": (saved(end="\r\n").encode(), {}),
    "cr": (saved(end="\r").encode(), {}),
    "cr by option": (saved(end="\r").encode(), {"newline": "\r"}),
    "cr cr lf": (saved(end="\r\r\n").encode(), {}),
    "unended": (saved()[:-1].encode(), {}),
    "mark": (saved(quoting=csv.QUOTE_ALL).encode("utf-8-sig"), {}),
    "utf-16": (saved(end="\r\n", delimiter="\t").encode("utf-16"), {}),
    "utf-16 unmarked": (saved().encode("utf-16-be"), {"encoding": "utf-16-be"}),
    "cp1252": (saved().encode("cp1252"), {"encoding": "cp1252"}),
    "gzip": (gzip.compress(saved().encode()), {}),
    "semicolons": (saved(delimiter=";").encode(), {}),
    "bars": (saved(delimiter="|").encode(), {}),
    "sep": (("sep=:\r\n" + saved(delimiter=":")).encode("utf-8-sig"), {}),
    "quoted sep": (('"sep=;"\n' + saved(delimiter=";")).encode(), {}),
    "empty rows": (("\n;;\n" + saved(end="\n;;\r\n\n  \n", delimiter=";")).encode(), {}),
    "empty columns": (saved([[*row, "", ""] for row in TABLE]).encode(), {}),
    "title": (('"Sales, 5\n\n' + saved(delimiter=";")).encode(), {"skip_lines": 1}),
    "apostrophes": (saved(quotechar="'").encode(), {"quote": "'"}),
    "escapes": (saved(escapechar="\\", quoting=csv.QUOTE_NONE).encode(), {"escape": "\\"}),
    "headless": (saved(TABLE[1:], delimiter=";").encode(), {"names": TABLE[0]}),
    "renamed": (saved([["x", "x", ""], *TABLE[1:]]).encode(), {"names": TABLE[0], "header": True}),
}


@pytest.mark.parametrize("how", SAVED)
async def test_files_as_people_save_them(how):
    data, options = SAVED[how]
    for chunk in (1, 5, 1 << 16):
        chosen = Csv(**options) if options else "auto"
        assert await read_bytes("A.CSV", data, chunk, format=chosen) == RECORDS


@pytest.mark.parametrize("how", SAVED)
async def test_every_way_of_saving_resumes_and_makes_valid_payloads(how):
    data, options = SAVED[how]
    options = {"format": Csv(**options), **Memory({"a.csv": data}, 3).options}
    for count in range(len(RECORDS) + 1):
        async with aioshard.open("mem://a.csv", **options) as reader:
            got = [await anext(reader) for _ in range(count)]
            state = reader.state_dict()
        assert got + await read("mem://a.csv", state=state, **options) == RECORDS
        async with aioshard.open("mem://a.csv", state=state, **options) as reader:
            async for payload in reader.batches(aioshard.MultiRecord(None)):
                got += await read_bytes("b.csv", payload.data, format=options["format"])
        assert got == RECORDS


def by_csv_module(text, escape):
    """The offset and fields of each row; `None` for those that the strict reader refuses."""
    lines = io.StringIO(text, newline="").readlines()
    reader, used = csv.reader(lines, escapechar=escape), 0
    for row in reader:
        own, offset = lines[used : reader.line_num], len("".join(lines[:used]))
        used = reader.line_num
        try:
            list(csv.reader(own, escapechar=escape, strict=True))
        except csv.Error:
            yield offset, None
        else:
            if row:
                yield offset, row


@pytest.mark.parametrize("escape", [None, "\\"])
@pytest.mark.parametrize("seed", range(4))
async def test_random_bytes_are_cut_as_the_csv_module_cuts_them(seed, escape):
    draw = random.Random(seed)
    words = [
        "a",
        "bc",
        ",",
        ",",
        '"',
        '"',
        "\n",
        "\r",
        "\r\n",
        '\\"',
        "\\\\",
        "\\,",
        "\\\n",
        "\\\r",
    ]
    text = "".join(draw.choices(words, k=4000)) + '\nx,",\n'
    text += "z" * 2000 * (seed % 2) + "\n"
    options = {"names": ["_c0"], "header": False, "ragged": "allow", "keep_empty": True}
    for sizes in (1, 1 << 16, iter(lambda: draw.randint(1, 40), None)):
        errors = []
        got = await read_bytes(
            "a",
            text.encode(),
            sizes,
            format=Csv(delimiter=",", escape=escape, **options),
            positions=True,
            on_error=errors.append,
        )
        found = {at.offset: record for at, record in got} | {each.offset: None for each in errors}
        assert found == {
            offset: row and {f"_c{i}": value for i, value in enumerate(row) if value or not i}
            for offset, row in by_csv_module(text, escape)
        }


def random_table(draw, rows, longest=4):
    words = ["a", "é", " ", ",", ";", "\t", '"', "\n", "\r\n", "\\", "\0"]
    value = lambda: "".join(draw.choices(words, k=draw.randint(0, longest)))  # noqa: E731
    table = [["n", "a\nb", "c"], *([str(draw.random()), value(), value()] for _ in range(rows))]
    return table, [dict(zip(table[0], row, strict=True)) for row in table[1:]]


@pytest.mark.parametrize("longest", [4, 5000])
@pytest.mark.parametrize("dialect", [{}, {"escapechar": "\\", "doublequote": False}])
@pytest.mark.parametrize("delimiter", ",;\t")
async def test_what_the_csv_module_writes_reads_back(delimiter, dialect, longest):
    table, records = random_table(random.Random(1), 60, longest)
    data = saved(table, delimiter=delimiter, **dialect).encode()
    for chunk in (1 + longest // 9, 1 << 20):
        chosen = Csv(escape=dialect.get("escapechar"))
        assert await read_bytes("a", data, chunk, format=chosen) == records


@pytest.mark.parametrize("shuffle", [False, True])
def test_resuming_at_every_position_and_across_ranks(tmp_path, shuffle):
    draw, records = random.Random(3), []
    for name, encoding, delimiter in [
        ("a", "utf-8-sig", ","),
        ("b", "utf-16", "\t"),
        ("c", "utf-8", ";"),
    ]:
        table, more = random_table(draw, 9)
        records += more
        write(tmp_path, {f"{name}.csv": saved(table, delimiter=delimiter).encode(encoding)})
    write(tmp_path, {"d.csv": b"", "e.csv": saved(table[:1]).encode()})
    options = {"shuffle": shuffle, "shuffle_buffer": 200}
    whole = list(aioshard.sync.open(tmp_path, **options))
    assert sorted(whole, key=str) == sorted(records, key=str)
    assert (whole == records) is not shuffle
    for count in range(len(whole) + 1):
        with aioshard.sync.open(tmp_path, **options) as reader:
            got, state = list(islice(reader, count)), reader.state_dict()
        assert got + list(aioshard.sync.open(tmp_path, state=state, **options)) == whole
    for size in (2, 7):
        ranks = [
            aioshard.sync.open(tmp_path, rank=r, world_size=size, **options) for r in range(size)
        ]
        assert sorted((each for rank in ranks for each in rank), key=str) == sorted(
            records, key=str
        )


def test_a_long_header_is_read_again_on_resuming_and_options_are_in_the_state(tmp_path):
    names = [f"column\n{number}" for number in range(5000)]
    write(tmp_path, {"a.csv": saved([names, ["1"] * 5000, ["2"] * 5000]).encode()})
    with aioshard.sync.open(tmp_path) as reader:
        next(reader)
        state = reader.state_dict()
    assert list(aioshard.sync.open(tmp_path, state=state)) == [dict.fromkeys(names, "2")]
    with pytest.raises(aioshard.StateError):
        list(aioshard.sync.open(tmp_path, state=state, format=Csv(header=False)))


@pytest.mark.parametrize("chunk", [1, 1 << 16])
@pytest.mark.parametrize(
    ("data", "good", "offset", "words", "options", "last"),
    [
        (
            b"a,b\n1,2\n3\n",
            1,
            8,
            "1 fields, not 2.*ragged=",
            {"ragged": "allow"},
            {"a": "3", "b": ""},
        ),
        (b"a,b\n1,2,3\n", 0, 4, "3 fields", {"ragged": "allow"}, {"a": "1", "b": "2", "_c2": "3"}),
        (
            b"a,a\n1,2\n",
            0,
            0,
            "repeats the name 'a'.*names=",
            {"names": ["a", "b"], "header": True},
            None,
        ),
        (b",,b\n1,2\n", 0, 0, "without a name", {"names": ["a", "b"], "header": True}, None),
        (
            b"a,b,\n1,2,3\n",
            0,
            5,
            "column 3 has a value",
            {"ragged": "allow"},
            {"a": "1", "b": "2", "_c2": "3"},
        ),
        (b"Sales\n\na,b\n1,2\n", 0, 0, "skip_lines=", {"skip_lines": 1}, None),
        (b"Sales\nin May\n\na;b\n1;2\n", 0, 0, "skip_lines=", {"skip_lines": 3}, None),
        (b"Sales,\n,\na,b\n1,2\n", 0, 0, "skip_lines=", {"skip_lines": 1}, None),
        (b"Sales, May\na;b\n1;2\n", 0, 11, "skip_lines=", {"skip_lines": 1}, None),
        (b"a\n1;2\n3;4\n", 0, 0, "delimiter=", {"delimiter": ","}, {"a": "3;4"}),
        (
            b"a;b,c\n1;2,5\n",
            0,
            0,
            "could be ',' or ';'",
            {"delimiter": ";"},
            {"a": "1", "b,c": "2,5"},
        ),
        (b"a,b\n1,\xe9\n", 0, 4, "encoding='cp1252'", {"encoding": "cp1252"}, {"a": "1", "b": "é"}),
        (b"\xe9,b\n1,2\n", 0, 0, "encoding='cp1252'", {"encoding": "cp1252"}, {"é": "1", "b": "2"}),
        ("a,b\n1,2\n".encode("utf-16-le"), 0, 0, "utf-16-le", {"encoding": "utf-16-le"}, None),
        (
            b'a,b\n1,"x\\"y"\n',
            0,
            4,
            "closing quote.*escape=",
            {"escape": "\\"},
            {"a": "1", "b": 'x"y'},
        ),
        (
            b'a,b\n1,2\n3,"x\n',
            1,
            8,
            "never closed.*quote=None",
            {"quote": None},
            {"a": "3", "b": '"x'},
        ),
        (b'a,"b\n1,2\n', 0, 0, "never closed", {"quote": None}, {"a": "1", '"b': "2"}),
        (b"a,b\nx\ry,2\n", 0, 4, "newline=", {"newline": "\n"}, {"a": "x\ry", "b": "2"}),
    ],
    ids=lambda value: repr(value)[:24],
)
async def test_an_error_names_the_option_that_mends_it(
    data, good, offset, words, options, last, chunk
):
    source = Memory({"a.csv": data}, chunk)
    got, error = await until_error(aioshard.open("mem://a.csv", **source.options))
    assert (len(got), type(error), error.offset) == (good, aioshard.CorruptError, offset)
    assert re.search(f"mem://a.csv.*{words}", str(error))
    mended = await read_bytes("a.csv", data, chunk, format=Csv(**options))
    assert mended[-1] == (last or {"a": "1", "b": "2"})


@pytest.mark.parametrize(
    ("data", "records"),
    [
        (b"", []),
        (b"\xef\xbb\xbf\n\n", []),
        (b"a,b", []),
        (b",a\n0,x\n", [{"": "0", "a": "x"}]),
        (b'a,b\n"",""\n5",x"y\n', [{"a": "", "b": ""}, {"a": '5"', "b": 'x"y'}]),
        (b'a\nx;y\n""\n \n"1,2"', [{"a": "x;y"}, {"a": ""}, {"a": " "}, {"a": "1,2"}]),
        (b'"a,b,c";d\n1;2\n', [{"a,b,c": "1", "d": "2"}]),
        (b"a;b;c, in m\n1;2;3,5\n", [{"a": "1", "b": "2", "c, in m": "3,5"}]),
        (b"sep,t\n1,2\n", [{"sep": "1", "t": "2"}]),
    ],
)
async def test_odd_files_that_have_one_meaning(data, records):
    for chunk in (1, 1 << 16):
        assert await read_bytes("a.csv", data, chunk) == records


async def test_without_a_header():
    data = b"1,5;2,5;3,5\n"
    got = await read_bytes("a", data, format=Csv(header=False, delimiter=";"))
    assert got == [{"_c0": "1,5", "_c1": "2,5", "_c2": "3,5"}]
    with pytest.raises(aioshard.CorruptError, match="delimiter could be"):
        await read_bytes("a", data, format=Csv(header=False))
    with pytest.raises(aioshard.CorruptError, match="header=True"):
        await read_bytes("a", b'"a",b\n1,2\n', format=Csv(names=["a", "b"]))


@pytest.mark.parametrize("name", [PART, PART + ".gz", "part-00003-tid-12-ab-7-1.c000.csv"])
async def test_sparks_parts(name):
    data = rb'1,"say \"hi\", \\o/"' + b"\n,\n" + rb"\\host\dir\,C:\dir" + b"\\\n"
    data = gzip.compress(data) if name.endswith(".gz") else data
    with pytest.raises(aioshard.CorruptError, match=r"Csv\(header=False, escape="):
        await read_bytes(name, data)
    with pytest.raises(aioshard.CorruptError, match=r"backslash.*Csv\(escape="):
        await read_bytes(name, data, format=Csv(names=["a", "b"]))
    assert await read_bytes(name, data, 1, format=Csv(header=False, escape="\\")) == [
        {"_c0": "1", "_c1": r'say "hi", \o/'},
        {"_c0": "", "_c1": ""},
        {"_c0": "\\\\host\\dir\\", "_c1": "C:\\dir\\"},
    ]
    doubled = rb'"\\ ""x"""' + b"\n"
    assert await read_bytes(name, doubled, format=Csv(names=["a"], escape='"')) == [
        {"a": r'\\ "x"'}
    ]
    assert await read_bytes(name, b"") == []


async def test_an_escape_before_an_ordinary_character_is_data():
    got = await read_bytes("a", b'a,b\nC:\\data,"\\d\\\\"', format=Csv(escape="\\"))
    assert got == [{"a": "C:\\data", "b": "\\d\\"}]


async def test_a_bad_row_costs_itself_alone():
    data = b'a,b\n1\n2,x\n"3"x,y\n4,\xff\n5,y\n6,"z\n7,z\n'
    errors = []
    got = await read_bytes("a.csv", data, on_error=errors.append)
    assert ([row["a"] for row in got], len(errors)) == (["2", "5"], 4)


async def test_fields_beyond_the_csv_modules_limit():
    limit, value = csv.field_size_limit(), 'x"\n' * 400_000
    data = saved([["a"], *[["1"]] * 5000, [value]]).encode()
    assert (await read_bytes("a.csv", data, 1 << 22, shuffle=True)).count({"a": value}) == 1
    assert csv.field_size_limit() == limit < len(value)


@pytest.mark.parametrize("chunk", [1, 1 << 16])
@pytest.mark.parametrize("rest", [b"123,56\n1,2\n", b'1,"never closed\n1,2\n'])
async def test_max_record_allows_equality(rest, chunk):
    source = Memory({"a.csv": b"a,b\n12,45\r\n" + rest}, chunk)
    got, error = await until_error(aioshard.open("mem://a.csv", max_record=5, **source.options))
    assert (len(got), type(error), error.offset) == (1, aioshard.LimitError, 11)


async def test_only_a_header_is_limited_in_size():
    data = b'1,"' + b"x" * (5 << 20) + b'"\n'
    with pytest.raises(aioshard.CorruptError, match="within 4 MiB"):
        await read_bytes("a.csv", data, 1 << 21)
    (record,) = await read_bytes("a.csv", data, 1 << 21, format=Csv(names=["a", "b"]))
    assert len(record["b"]) == 5 << 20


@pytest.mark.parametrize(
    "options",
    [
        {"delimiter": "::"},
        {"delimiter": "\n"},
        {"delimiter": '"'},
        {"quote": ""},
        {"escape": 1},
        {"names": "ab"},
        {"names": []},
        {"names": ["a", "a"]},
        {"header": 0},
        {"skip_lines": -1},
        {"ragged": "pad"},
    ],
    ids=str,
)
def test_wrong_options_fail_at_the_call(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        Csv(**options)


async def test_the_row_below_decides_between_a_header_s_delimiters():
    assert await read_bytes("a.csv", b"Size (w,h,d);name\n3;x\n", 1) == [
        {"Size (w,h,d)": "3", "name": "x"}
    ]
    with pytest.raises(aioshard.CorruptError, match="delimiter could be"):
        await read_bytes("a.csv", b"Name, first;Price, net\nx, y;1,5\n")
