"""Which shards a spec means, and how many requests it takes to find out."""

import json
import os
from collections import Counter

import pytest

import aioshard
from aioshard import AccessError, Directory, Manifest, NotFoundError, Shard, SpecError

pytestmark = pytest.mark.anyio


class Memory:
    """A bucket that counts its requests. Like S3's, its folders are only the starts of keys."""

    def __init__(self):
        self.objects = {}
        self.requests = Counter()
        self.may_list = True

    async def scan(self, directory, /, *, prefix, recursive):
        self.requests["scan"] += 1
        if not self.may_list:
            raise AccessError("no listing", url=directory)
        page = {}
        for url, data in reversed(self.objects.items()):
            if url.startswith(directory + prefix):
                name, slash, _ = url[len(directory) :].partition("/")
                deeper = slash and not recursive
                page[Directory(directory + name) if deeper else Shard(url, size=len(data))] = None
        yield list(page)

    async def stat(self, url, /):
        self.requests["stat"] += 1
        if url not in self.objects:
            raise NotFoundError("no such key", url=url)
        return Shard(url, size=len(self.objects[url]))

    async def read(self, shard, start, stop, /):
        yield self.objects[shard.url][start:stop]

    async def aclose(self):
        pass


class Remote:
    root = "mem://b/"

    def __init__(self):
        self.source = Memory()

    def put(self, *names, data=b"x\n"):
        self.source.objects.update(dict.fromkeys((self.root + name for name in names), data))

    async def ls(self, spec, **options):
        return await aioshard.ls(spec, sources={"mem": self.source}, **options)

    async def names(self, spec, **options):
        """`%` in the spec stands for the root, which otherwise comes first."""
        spec = spec.replace("%/", self.root) if "%/" in spec else self.root + spec
        return [shard.name for shard in await self.ls(spec, **options)]


class Local(Remote):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.root = folder, f"{folder}/"

    def put(self, *names, data=b"x\n"):
        for name in names:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(data)


@pytest.fixture
def remote():
    return Remote()


@pytest.fixture
def local(tmp_path):
    return Local(tmp_path)


@pytest.fixture(params=["local", "remote"])
def store(request):
    return request.getfixturevalue(request.param)


TREE = [
    *("a.txt", "b.gz", "a.lineidx", "a.lineidx.8b", "_SUCCESS", ".a.txt.crc", "c._COPYING_"),
    *("d1/p.txt", "d1/deep/q.txt", "d1_$folder$", "d2/p.txt", "d2/p.idx"),
    *("_temporary/0/p.txt", "_day=1/p.txt", "n/x-00000-of-00002.txt", "n/x-00001-of-00002.txt"),
]
SET = ["x-00000-of-00002.txt", "x-00001-of-00002.txt"]
BELOW = ["d1/deep/q.txt", "d1/p.txt", "d2/p.txt"]


@pytest.mark.parametrize(
    ("spec", "names"),
    [
        ("", ["_day=1/p.txt", "a.txt", "b.gz", *BELOW, *(f"n/{name}" for name in SET)]),
        ("d1", ["deep/q.txt", "p.txt"]),
        ("d1/", ["deep/q.txt", "p.txt"]),
        ("d1/p.txt", ["p.txt"]),
        ("_SUCCESS", ["_SUCCESS"]),
        ("_temporary", ["0/p.txt"]),
        ("*", ["a.txt", "b.gz"]),
        ("a*", ["a.txt"]),
        ("*.lineidx", ["a.lineidx"]),
        ("*.lineidx*", ["a.lineidx", "a.lineidx.8b"]),
        ("_S*", ["_SUCCESS"]),
        (".*.crc", [".a.txt.crc"]),
        ("[!a].??", ["b.gz"]),
        ("[^a].??", ["b.gz"]),
        ("*/p.txt", ["_day=1/p.txt", "d1/p.txt", "d2/p.txt"]),
        ("d?/deep/*", ["d1/deep/q.txt"]),
        ("d*/", BELOW),
        ("d*/**", BELOW),
        ("d1/**/*.txt", ["deep/q.txt", "p.txt"]),
        ("**/deep/**/q.*", ["d1/deep/q.txt"]),
        ("**/p.txt", ["_day=1/p.txt", "d1/p.txt", "d2/p.txt"]),
        ("n/x@2.txt", SET),
        ("*/x@2.txt", [f"n/{name}" for name in SET]),
        ("{b.gz,a.txt}", ["b.gz", "a.txt"]),
        ("d{2..1}/p.txt", ["d2/p.txt", "d1/p.txt"]),
        ("d{2,1}", ["d2/p.txt", "d1/deep/q.txt", "d1/p.txt"]),
        ("d{2,1}/*.txt", ["d2/p.txt", "d1/p.txt"]),
        ("*.{gz,zst,txt}", ["b.gz", "a.txt"]),
        ("%/b.gz,%/*::%/n/x@2.txt", ["b.gz", "a.txt", *SET]),
    ],
)
async def test_specs(store, spec, names):
    store.put(*TREE)
    assert await store.names(spec) == names


@pytest.mark.parametrize(
    ("spec", "named", "rest"),
    [
        ("none.txt", "none.txt", []),
        ("none/", "none/", []),
        ("*.none", "*.none", []),
        ("none/**", "none/**", []),
        ("x@3", "x-00001-of-00003", ["x-00000-of-00003", "x-00002-of-00003"]),
        ("?@3", "x-00001-of-00003", ["x-00000-of-00003", "x-00002-of-00003"]),
        ("{d,e}/*", "e/*", ["d/a"]),
        ("r[1]/{a,b}", "r[1]/b", ["a"]),
        ("%/d/a,%/d/b", "d/b", ["a"]),
    ],
)
async def test_what_is_missing_is_named_or_left_out(store, spec, named, rest):
    store.put("x-00000-of-00003", "x-00002-of-00003", "d/a", "r[1]/a")
    with pytest.raises(NotFoundError) as caught:
        await store.names(spec)
    assert caught.value.url == store.root + named
    assert await store.names(spec, missing_ok=True) == rest


async def test_a_glob_that_matches_only_folders_says_how_to_read_them(store):
    store.put("day=1/a")
    with pytest.raises(NotFoundError, match="end it with '/'"):
        await store.names("day=*")


@pytest.mark.parametrize("spec", ["job", "job/", "j*/"])
async def test_a_folder_of_litter_is_empty_not_missing(store, spec):
    store.put("job/_SUCCESS")
    assert await store.names(spec) == []


ODD = ["why?", "a*", "a[1]", "a,b", "a::b", "a{1,2}", "a{1", "a@1", "a@0", "a{0..9999999}"]
RIVALS = ["whyX", "a", "a1", "a2", "a-00000-of-00001"]


@pytest.mark.parametrize("name", [*ODD, "take #1", "a%20b", "é+"])
async def test_a_name_that_exists_wins(store, name):
    store.put(name, *RIVALS)
    assert [shard.url for shard in await store.ls(store.root + name)] == [store.root + name]


@pytest.mark.parametrize("folder", ODD)
@pytest.mark.parametrize("tail", ["", "/", "/*", "/**", "/x@2.txt", "/x-0000{0,1}-of-00002.txt"])
async def test_a_folder_that_exists_wins(store, folder, tail):
    store.put(*(f"{each}/{name}" for each in [folder, *RIVALS] for name in SET))
    shards = await store.ls(store.root + folder + tail)
    assert [(s.url, s.name) for s in shards] == [(f"{store.root}{folder}/{n}", n) for n in SET]


@pytest.mark.parametrize("name", ["a", *ODD, "d,e/f", "d[1]/f"])
async def test_one_object_needs_no_permission_to_list(remote, name):
    remote.put(name)
    remote.source.may_list = False
    assert [shard.url for shard in await remote.ls(remote.root + name)] == [remote.root + name]


async def test_without_permission_to_list_names_are_looked_up_and_globs_fail(remote):
    remote.put(*SET)
    remote.source.may_list = False
    assert await remote.names("x@2.txt") == SET
    with pytest.raises(AccessError):
        await remote.names("x*")


@pytest.mark.parametrize(
    ("spec", "count", "requests"),
    [
        ("d/s-007", 1, {"stat": 1}),
        ("d/", 400, {"scan": 1}),
        ("d/s-*", 200, {"scan": 1}),
        ("**/p", 200, {"scan": 1}),
        ("e/*/p", 200, {"scan": 2}),
        ("d/x@200", 200, {"scan": 2}),
        ("d/s-{000..199}", 200, {"scan": 2}),
        ("d/s-{00..19}?", 200, {"scan": 2}),
        ("e/{000..199}/p", 200, {"scan": 2}),
    ],
)
async def test_requests(remote, spec, count, requests):
    for n in range(200):
        remote.put(f"d/s-{n:03}", f"d/x-{n:05}-of-00200", f"e/{n:03}/p")
    assert len(await remote.names(spec)) == count
    assert remote.source.requests == requests


async def test_many_names_cost_one_listing_and_their_shards_then_cost_nothing(remote):
    names = [f"s{n}" for n in range(50, 0, -1)]
    remote.put(*names)
    shards = await remote.ls([remote.root + name for name in names])
    assert [(shard.name, shard.size) for shard in shards] == [(name, 2) for name in names]
    assert await remote.ls(shards) == shards
    assert remote.source.requests == {"scan": 1}


async def test_markers_of_folders_are_no_shards(remote):
    remote.put("d", "d/", "d/e", "d/e/", "d/empty", data=b"")
    remote.put("d/e/a")
    assert await remote.names("d") == ["e/a", "empty"]
    assert await remote.names("d/*") == ["empty"]


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ],
)
@pytest.mark.parametrize("spec", ["lake/t", "lake/", "lake/*/", "lake/**"])
async def test_tables_are_refused(store, log, kind, spec):
    store.put("lake/t/part-0", f"lake/t/{log}")
    with pytest.raises(SpecError, match=kind) as caught:
        await store.names(spec)
    assert caught.value.url == store.root + "lake/t/"


async def test_only_a_shard_named_outright_is_repeated(store):
    store.put("a", "b", "c,d")
    spec = [store.root + name for name in ("b", "b", "c,d", "c,d", "*", "a", "[ab]")]
    assert [shard.name for shard in await store.ls(spec)] == ["b", "b", "c,d", "c,d", "a"]


async def test_a_shard_is_literal_and_keeps_what_it_was_given(store):
    store.put("a1")
    [shard] = await store.ls(Shard(store.root + "a1", name="mine", records=7))
    assert (shard.name, shard.records, shard.size) == ("mine", 7, 2)
    with pytest.raises(NotFoundError):
        await store.ls(Shard(store.root + "a*"))


async def test_hostile_globs_end(remote):
    remote.put("a/" * 60 + "a" * 200)
    assert await remote.names("**/a/" * 25 + "*a" * 40 + "b", missing_ok=True) == []


async def test_local_spellings(tmp_path, monkeypatch):
    home = Local(tmp_path / "w[1],{a,b}*")
    home.put("d/a.txt")
    monkeypatch.chdir(home.folder)
    monkeypatch.setenv("HOME", home.root)
    path = home.folder / "d" / "a.txt"
    for spec in (
        *("d/a.txt", "./d//a.txt", "d/../d/*", ".", "*/{a,a}.txt", "file://d/a.txt", "~/d/*"),
        *(f"file://{path}", path, (each for each in [path]), Shard("d/a.txt", size=2)),
    ):
        assert [shard.url for shard in await aioshard.ls(spec)] == [str(path)], spec


async def test_the_parent_of_a_link_is_the_parent_of_its_target(local):
    local.put("real/inner/x", "real/a", "a")
    (local.folder / "link").symlink_to("real/inner")
    assert [shard.url for shard in await local.ls(local.root + "link/../a")] == [
        local.root + "real/a"
    ]


async def test_a_glob_lists_only_the_folders_that_it_needs(local, monkeypatch):
    local.put("a1/b.txt", "a1/deep/b.txt", "other/b.txt")
    listed, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: listed.append(path) or listdir(path))
    assert await local.names("a*/b.txt") == ["a1/b.txt"]
    assert [path for path in listed if local.root in path] == [local.root, local.root + "a1/"]


async def test_an_empty_local_folder_is_not_missing(local):
    assert await local.names("") == []


async def test_standard_input_is_not_looked_up():
    assert await aioshard.ls("-") == [Shard("-", seekable=False)]


@pytest.mark.parametrize("spec", [None, 3, b"a", {"a"}, {"a": 1}, ["a", None], [["a"]]])
async def test_wrong_types(spec):
    with pytest.raises(TypeError):
        await aioshard.ls(spec)


@pytest.mark.parametrize("spec", ["", "a\0", "{a", "nowhere://b/a", "mem://b*/a", "mem://b/x@0"])
async def test_malformed_specs(remote, spec):
    with pytest.raises(SpecError):
        await remote.ls(spec)


async def test_golden_lists(golden, tmp_path, monkeypatch):
    cases = json.loads((golden / "shard_specs.json").read_text())["upstream_tests"]
    cases = [case for case in cases if "existing_files" in case]
    assert cases
    for number, case in enumerate(cases):
        Local(tmp_path / str(number)).put(*case["existing_files"])
        monkeypatch.chdir(tmp_path / str(number))
        assert sorted(s.name for s in await aioshard.ls(case["input"][0])) == case["output"]


async def test_sparks_output(golden):
    shards = await aioshard.ls(golden / "lines" / "spark_job")
    assert [shard.name[:10] for shard in shards] == ["part-00000", "part-00001", "part-00002"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_manifest_of_names(store, encoding):
    store.put("d/[é]", "d/sub/b", "c")
    text = f"[é]\r\n\r\n sub/b \r\n../c\r\n{store.root}c"
    store.put("d/list", data=text.encode(encoding))
    shards = await store.ls(Manifest(store.root + "d/list"))
    assert [(s.url.removeprefix(store.root), s.name, s.size) for s in shards] == [
        ("d/[é]", "[é]", 2),
        ("d/sub/b", "sub/b", 2),
        ("c", "c", 2),
        ("c", "c", 2),
    ]


async def test_sagemakers_manifest(store):
    store.put("d/p-2", "d/p-1/a")
    store.put("m", data=json.dumps([{"prefix": store.root + "d/p-"}, "2", "1/a"]).encode())
    assert [shard.name for shard in await store.ls(Manifest(store.root + "m"))] == ["p-2", "p-1/a"]


async def test_a_counted_manifest_costs_no_lookup(remote):
    entry = {"url": "a", "name": "n", "size": 5, "records": 2}
    remote.put("m", data=json.dumps({"aioshard_manifest": 1, "shards": [entry]}).encode())
    shards = await remote.ls(Manifest("mem://b/m"))
    assert shards == [Shard("mem://b/a", name="n", size=5, records=2)]
    assert remote.source.requests == {"stat": 1}


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"/data/a", "local file"),
        (b"FILE://a", "local file"),
        (b"-", "local file"),
        (b'[{"prefix": "/data/"}, "a"]', "local file"),
        (b'[{"prefix": "fi"}, "le:///data/a"]', "local file"),
        (b'{"aioshard_manifest": 1, "shards": [{"url": "/data/a", "size": 1}]}', "local file"),
        (b'{"aioshard_manifest": 2}', "upgrade"),
        (b'{"aioshard_manifest": 1, "shards": [{"url": "a", "size": -1}]}', "shard 0"),
        (b'{"source-ref": "a"}', "aioshard_manifest"),
        (b'["a"]', "prefix"),
        (b'[{"prefix": ', "JSON"),
        (b"\x1f\x8b\x08\x00", "uncompressed"),
    ],
)
async def test_bad_manifests(remote, data, reason):
    remote.put("m", data=data)
    with pytest.raises(SpecError, match=reason) as caught:
        await remote.ls(Manifest("mem://b/m"))
    assert caught.value.url == "mem://b/m"


async def test_http_keeps_the_query_and_cannot_list(far):
    Local(far.folder).put(*SET)
    root = f"{far.endpoint}/data/"
    shards = await aioshard.ls(root + "x@2.txt?sig=a,b")
    assert [(s.url, s.name) for s in shards] == [(f"{root}{n}?sig=a,b", n) for n in SET]
    for spec in (root, root + "*.txt?sig=hush"):
        with pytest.raises(SpecError, match="cannot be listed") as caught:
            await aioshard.ls(spec)
        assert "hush" not in str(caught.value)


async def test_s3(far):
    Local(far.folder).put(*TREE, "a,b/why?")
    for spec, names in [
        ("d1", ["deep/q.txt", "p.txt"]),
        ("n/x@2.txt", SET),
        ("d*/p.*", ["d1/p.txt", "d2/p.txt"]),
        ("a,b/why?", ["why?"]),
    ]:
        shards = await aioshard.ls(f"{far.url}/{spec}", storage_options=far.storage_options)
        assert [shard.name for shard in shards] == names
