"""WebDataset samples from tar files in each dialect, sound and damaged."""

import gzip
import re
import tarfile
import tracemalloc
from tarfile import GNU_FORMAT, PAX_FORMAT, USTAR_FORMAT

import pytest

import aioshard
from aioshard import CorruptError, LimitError
from aioshard.formats import Tar
from tests.formats.framing import END_MARKER, member, patched
from tests.outcome import outcome
from tests.support import read_bytes, until_error

pytestmark = pytest.mark.anyio

A, B = member("a.x", b"1"), member("b.x", b"2")
SAMPLE_A, SAMPLE_B = {"__key__": "a", "x": b"1"}, {"__key__": "b", "x": b"2"}


async def archive(*members, **options):
    return await outcome("a.tar", b"".join(members) + END_MARKER, (1 << 30, 37, 512), **options)


def pax(text, kind=tarfile.XHDTYPE):
    return member("header", text, type=kind)


@pytest.mark.parametrize("dialect", [USTAR_FORMAT, GNU_FORMAT, PAX_FORMAT])
async def test_long_names_in_each_dialect(dialect):
    key = "d.1=\n" * 24 + "/" + "é" * 40
    first, second = member(f"{key}.Seg.PNG", b"1", dialect), member(f"{key}.cls", b"", dialect)
    got = await archive(A, first, second, B)
    assert got.records == [SAMPLE_A, {"__key__": key, "seg.png": b"1", "cls": b""}, SAMPLE_B]
    assert got.offsets == [0, len(A), len(A + first + second)]


@pytest.mark.parametrize(
    "stored",
    [
        patched(B, 124, b"\x80" + (1).to_bytes(11)),
        patched(B, 124, b"         1 \0"),
        patched(B, 156, bytes(356)),
        patched(B, 156, b"7"),
        patched(B, 265, b"\xe9" * 32, signed=True),
        patched(patched(B, 157, b"\xff" * 188), 346, b"\xff" * 166),
        patched(member("b.x", b"2", GNU_FORMAT), 345, b"14712345670"),
        pax(b"9 size=1\n") + patched(B, 124, b"0" * 11),
        pax(b"8 path=\n") + B,
        pax(b"15 comment=abc\n", tarfile.XGLTYPE) + B,
        member("b.x", b"2", PAX_FORMAT, mtime=1.5),
    ],
    ids=[
        "base 256", "spaces", "v7", "contiguous", "signed sum", "large sum", "GNU times",
        "PAX size", "empty PAX value", "global", "PAX time",
    ],
)  # fmt: skip
async def test_headers_as_other_writers_fill_them(stored):
    assert await archive(A, stored) == ([SAMPLE_A, SAMPLE_B], [0, len(A)], None)


@pytest.mark.parametrize(
    "stored",
    [
        member("c.x", type=tarfile.DIRTYPE),
        member("c.x", b"", GNU_FORMAT, type=tarfile.SYMTYPE, linkname="t" * 200),
        member("README", type=tarfile.LNKTYPE, linkname="a.x", size=5),
        *(member(name, b"?") for name in ["d/._a.x", "d/e/._b", "__MACOSX/._a.x", "d/.DS_Store"]),
        member("c.x", b"listing", type=b"D"),
        *(
            member(name, b"?")
            for name in ["README", "v1.2/x", ".x", "./.x", "__m__/c.x", "__a.b__"]
        ),
    ],
    ids=lambda stored: repr(stored[:12].rstrip(b"\0") + stored[156:157]),
)
async def test_what_is_passed_over_does_not_end_a_sample(stored):
    assert (await archive(A, stored, member("a.y", b"2"))).records == [SAMPLE_A | {"y": b"2"}]


@pytest.mark.parametrize("dialect", [GNU_FORMAT, PAX_FORMAT])
@pytest.mark.parametrize("key", ["k", "k" * 150])
async def test_a_hard_link_within_its_sample_gives_the_data(dialect, key):
    link = member(f"{key}.y", b"", dialect, type=tarfile.LNKTYPE, linkname=f"{key}.x")
    got = await archive(member(f"{key}.x", b"1", dialect), link, B)
    assert got.records == [{"__key__": key, "x": b"1", "y": b"1"}, SAMPLE_B]


async def test_a_hard_link_to_another_sample_is_an_error_whose_advice_works(tmp_path):
    (tmp_path / "a.x").write_bytes(b"1")
    (tmp_path / "b.x").hardlink_to(tmp_path / "a.x")

    def packed(**options):
        with tarfile.open(tmp_path / "t.tar", "w", **options) as tar:
            for name in "a.x", "b.x":
                tar.add(tmp_path / name, name)
        return (tmp_path / "t.tar").read_bytes()

    with pytest.raises(CorruptError, match=r"'x' of the sample 'b'.*--hard-dereference"):
        await read_bytes("t.tar", packed())
    assert await read_bytes("t.tar", packed(dereference=True)) == [SAMPLE_A, SAMPLE_B | {"x": b"1"}]


async def test_a_member_that_is_passed_over_is_neither_held_nor_limited():
    async def chunks():
        yield member("README", size=64 << 20)
        for _ in range(256):
            yield bytes(256 << 10)
        yield A + END_MARKER

    context = aioshard.SplitContext(aioshard.Shard("a"), max_record=10)
    tracemalloc.start()
    try:
        assert [some async for some in Tar().split(chunks(), context)] == [[SAMPLE_A]]
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


async def test_concatenated_archives_are_read_on_and_share_no_sample():
    got = await archive(A, END_MARKER, bytes(1536), END_MARKER, A, B)
    assert got == ([SAMPLE_A, SAMPLE_A, SAMPLE_B], [0, 4608, 5632], None)
    assert await archive() == ([], [], None)


async def test_a_cut_at_any_byte_never_gives_part_of_a_sample():
    data = A + member("b.x", b"2", PAX_FORMAT, mtime=1.5) + member("b.y") + END_MARKER
    samples, marker = [SAMPLE_A, SAMPLE_B | {"y": b""}], len(data) - 1024
    context = aioshard.SplitContext(aioshard.Shard("a"), 1000)

    async def records(size):
        async def chunks():
            yield data[: min(size, 1500)]
            yield data[1500:size]

        async for some in Tar().split(chunks(), context):
            for sample in some:
                yield sample

    for size in range(len(data)):
        count = (size >= len(A) + 3 * 512) + (size >= marker + 512)
        got, error = await until_error(records(size))
        assert got == samples[:count]
        assert (type(error), error.offset) == (CorruptError, [0, len(A), marker][count])
    assert (await outcome("a.tar", b"")).fails(CorruptError, 0, "end marker")


async def test_resuming_before_a_missing_end_marker_still_reports_it(tmp_path):
    (path := tmp_path / "a.tar").write_bytes(A + B)
    async with aioshard.open(path) as reader:
        assert await anext(reader) == SAMPLE_A
        state = reader.state_dict()
    async with aioshard.open(path, state=state) as reader:
        with pytest.raises(CorruptError, match=r"offset 1024: .* without tar's end marker"):
            await anext(reader)


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (b"X" + member("c.x")[1:], "checksum"),
        (b"X" + member("c.x", b"", PAX_FORMAT, mtime=1.5)[1:], "checksum"),
        (patched(member("c.x"), 124, b"-0000000001"), "size"),
        (patched(member("c.x"), 124, b"\xff" * 12), "size"),
        (bytes(512), "zeros"),
        (pax(b"0 path=c.x\n"), "malformed"),
        (pax(b"99 path=c.x\n"), "malformed"),
        (pax(b"11 size=-1\n"), "size"),
        (pax(b"12 path=c.x\n", tarfile.XGLTYPE), "global"),
        (pax(b"12 path=c.x\n") + END_MARKER, "no member"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
async def test_a_bad_header_costs_the_open_sample_and_the_rest(bad, words):
    got = await archive(A, B, bad, A)
    assert got.records == [SAMPLE_A]
    assert got.fails(CorruptError, len(A + B), words)
    assert await archive(A, B, bad, A, on_error="skip") == ([SAMPLE_A], [0], None)


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (member("c.x", b"1") + member("c.X", b"2") + member("c.y", b"3"), "'x' twice"),
        (member("c.__key__"), "twice"),
        (
            pax(b"22 GNU.sparse.major=1\n23 GNU.sparse.name=c.x\n") + member("GNU/c.x", b"0"),
            "sparse",
        ),
        (
            patched(member("c.x", b"", GNU_FORMAT, type=b"S"), 482, b"\1") + b"1" * 504 + bytes(8),
            "sparse",
        ),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
async def test_a_bad_member_costs_its_sample(bad, words):
    got = await archive(A, bad, B)
    assert got.records == [SAMPLE_A]
    assert got.fails(CorruptError, len(A), words)
    assert (await archive(A, bad, B, on_error="skip")).records == [SAMPLE_A, SAMPLE_B]


async def test_max_record_counts_all_the_fields_of_a_sample():
    members = A, member("b.x", bytes(60)), member("b.y", bytes(40))
    assert len((await archive(*members, max_record=100)).records) == 2
    got = await archive(*members, max_record=99)
    assert got.records == [SAMPLE_A]
    assert got.fails(LimitError, len(A))


@pytest.mark.parametrize("kind", [b"0", b"x", b"g", b"L", b"K"])
async def test_a_declared_size_is_refused_before_its_data(kind):
    assert (await archive(member("a.x", type=kind, size=1 << 32))).fails(LimitError, 0)


@pytest.mark.parametrize("one", [lambda n: member(f"a.{n}"), lambda n: pax(b"")])
async def test_headers_cannot_pile_up_without_limit(one):
    with pytest.raises(LimitError):
        await read_bytes("a.tar", b"".join(map(one, range(2100))) + A + END_MARKER, max_record=100)


async def test_columns_choose_fields_and_the_key_alike():
    members = A, member("a.seg.png", b"2"), B
    assert (await archive(*members, columns=["x"])).records == [{"x": b"1"}, {"x": b"2"}]
    got = await archive(*members, columns=["__key__", re.compile(".*png")])
    assert got.records == [{"__key__": "a", "seg.png": b"2"}, {"__key__": "b"}]


@pytest.mark.parametrize("name", ["a.tgz", "a.tar.gz", "A.TAR"])
async def test_compressed_archives_by_name(name):
    assert await read_bytes(name, gzip.compress(A + END_MARKER)) == [SAMPLE_A]


async def test_a_first_name_may_start_like_a_compressed_file():
    got = await archive(member("BZh91AY&SY.x"))
    assert got.records == [{"__key__": "BZh91AY&SY", "x": b""}]
