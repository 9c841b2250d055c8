"""Specs as text."""

import json
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aioshard import LimitError, Manifest, Shard, SpecError, specs
from aioshard.specs.manifest import dump_manifest, parse_manifest


@pytest.fixture
def cases(golden):
    return json.loads((golden / "shard_specs.json").read_text())


def outcome(function, text):
    try:
        return list(function(text))
    except SpecError:
        return None


def calls(cases, section, *functions):
    found = [case for case in cases[section] if case["function"] in functions]
    assert found
    return [(case["input"][0], case) for case in found]


def test_golden_braces(cases):
    assert {case["input"]: outcome(specs.expand, case["input"]) for case in cases["braces"]} == {
        case["input"]: case.get("output") for case in cases["braces"]
    }


def test_golden_numbered_sets(cases):
    for text, case in calls(cases, "upstream_tests", "parse_sharded_file_spec"):
        assert outcome(specs.parse, text) == case.get("output")
    for text, case in calls(cases, "upstream_tests", "maybe_generate_sharded_filenames"):
        assert specs.expand(text) == case["output"]
    for text, case in calls(cases, "upstream_tests", "generate_sharded_filenames"):
        if "output_count" in case:
            names = specs.expand(text)
            assert (len(names), names[-1]) == (case["output_count"], case["output_last"])


def test_golden_shard_names(cases):
    for text, case in calls(cases, "upstream_tests", "parse_sharded_filename"):
        base, index, count, suffix = case["output"]
        assert specs.parse_name(text) == (base, int(index), int(count), suffix)
    for text, case in calls(cases, "upstream_tests", "is_sharded_filename"):
        assert (outcome(specs.parse_name, text) is not None) == case["output"]


def test_golden_quirks_follow_the_recommendation(cases):
    for text, case in calls(cases, "quirks", "parse_sharded_file_spec"):
        if case["recommended"] == "not a spec":
            assert (outcome(specs.parse, text), specs.expand(text)) == (None, [text])
        elif case["recommended"] == "as upstream":
            assert outcome(specs.parse, text) == case["output"]


@pytest.mark.parametrize(
    ("spec", "names"),
    [
        ("bar@1,txt", ["bar-00000-of-00001", "txt"]),
        ("{a,b}@1.gz", ["a-00000-of-00001.gz", "b-00000-of-00001.gz"]),
        ("b,a::b", ["b", "a"]),
        ("s{-1..1}", ["s-1", "s0", "s1"]),
        ("{6..0..3}", ["6", "3", "0"]),
        ("{{a,b}}", ["{a}", "{b}"]),
        ("*.{gz,zst}", ["*.gz", "*.zst"]),
        ("x[a,b]?,y", ["x[a,b]?", "y"]),
        ("https://h/x@1?sig=a.b", ["https://h/x-00000-of-00001?sig=a.b"]),
        (
            "https://h/{a,b}?f=1,2&g={x,y}",
            ["https://h/a?f=1,2&g={x,y}", "https://h/b?f=1,2&g={x,y}"],
        ),
        ("https://h/a?s=1,https://h/b?s=2", ["https://h/a?s=1", "https://h/b?s=2"]),
        ("http://[::1]:80/a::b", ["http://[::1]:80/a", "b"]),
        ("http://me:p,w@127.0.0.1", ["http://me:p,w@127.0.0.1"]),
    ],
)
def test_expand(spec, names):
    assert specs.expand(spec) == names


@pytest.mark.parametrize("spec", ["", "a,", "a,,b", "a}", "{a", "x@0", "{a," * 5000 + "}" * 5000])
def test_malformed_specs(spec):
    with pytest.raises(SpecError):
        specs.expand(spec)


@pytest.mark.parametrize(
    "spec", ["x@1000001", "{0..1000000}", "{a,b}" * 200, "{a,b}@600000", "{0.." + "9" * 50 + "}"]
)
def test_too_many_names(spec):
    with pytest.raises(LimitError, match="1,000,000"):
        specs.expand(spec)


def test_the_limit_itself_is_allowed():
    assert len(specs.expand("{000..999}{000..999}")) == 1_000_000


def test_an_index_must_be_below_its_count():
    with pytest.raises(SpecError, match="not below"):
        specs.parse_name("x-00003-of-00003")


@pytest.mark.parametrize("function", [specs.expand, specs.parse, specs.parse_name])
def test_only_strings_are_taken(function):
    with pytest.raises(TypeError, match="bytes"):
        function(b"x@3")


@given(st.text("{},.:@[]?*/a01", max_size=14))
def test_any_text_gives_names_or_one_of_our_errors(text):
    try:
        names = specs.expand(text)
    except (SpecError, LimitError):
        return
    assert len(set(names)) == len(names) > 0


def test_a_manifest_is_a_value_that_hides_its_secret():
    manifest = Manifest("https://h/m.txt?sig=hush")
    assert pickle.loads(pickle.dumps(manifest)) == manifest
    assert "hush" not in repr(manifest)


@pytest.mark.parametrize("home", ["/d/", "s3://b/d/", "https://h/d/"])
@pytest.mark.parametrize("name", ["a.txt", "sub/é #1.txt", "a%20b", "a%2Fb", "-", "[1]"])
def test_a_counted_manifest_gives_back_its_shards(home, name):
    shards = [Shard(home + name, size=3, name="n", records=1), Shard("s3://other/x", size=0)]
    assert list(parse_manifest(dump_manifest(shards, home + "m"), home + "m")) == shards


def test_a_counted_manifest_moves_with_its_folder():
    data = dump_manifest([Shard("https://h/d/a%20b.txt"), Shard("https://h/e/c")], "https://h/d/m")
    assert [s.url for s in parse_manifest(data, "/new/m")] == ["/new/a b.txt", "https://h/e/c"]


def test_a_counted_manifest_holds_no_secret():
    urls = ["https://h/d/a?sig=hush", "https://me:hush@g/b", "https://hush@g/c"]
    data = dump_manifest(map(Shard, urls), "https://h/d/m?sig=hush")
    assert [s["url"] for s in json.loads(data)["shards"]] == ["a", "https://g/b", "https://g/c"]


def test_relative_names_inherit_the_query_of_their_manifest():
    shards = parse_manifest(b"a\n../b?own=1\nhttps://g/c", "https://h/d/m?sas=1")
    assert [s.url for s in shards] == ["https://h/d/a?sas=1", "https://h/b?own=1", "https://g/c"]
