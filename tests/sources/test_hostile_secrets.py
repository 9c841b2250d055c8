"""Planted secrets show in no error, log line, repr, state or stored file."""

import logging
import pickle
import subprocess
import sys
import warnings
from urllib.parse import quote

import pytest

from aioshard import AioshardError, Directory, Manifest, NotFoundError, Shard, sync
from aioshard.compat import hadoop, sagemaker, sharded_files, tsv
from tests.servers import need_package
from tests.servers.logins import PASSWORD
from tests.servers.stores import SLOW, STORES
from tests.sources.scripted import ONCE, everything_in

SECRET = "pl4nted"
FILES = {
    "d/a.tsv": b"a\t1\nb\t2\n",
    "d/b.tsv": b"c\t3\n",
    "bad.jsonl": b"1\n{x\n",
    "cut.gz": b"\x1f\x8b\x08",
}


class Shown(list):
    """All that a user could print or store."""

    def __call__(self, *things):
        self.extend(f"{thing} {thing!r}" for thing in things)
        return things[0]

    def error_of(self, action, kind=AioshardError):
        with pytest.raises(kind) as caught:
            action()
        error = caught.value
        self(everything_in(error), error.args, vars(error), pickle.dumps(error))

    def check(self, *secrets):
        for secret in secrets:
            spellings = {secret, quote(secret, safe="")}
            lines = "\n".join(self).splitlines()
            assert [line for line in lines if any(each in line for each in spellings)] == []


@pytest.fixture
def shown(caplog):
    caplog.set_level(logging.DEBUG)
    return Shown()


def with_secrets(name, store):
    """Its URL, query and options, with a secret wherever it takes one; and the secrets."""
    url, query, options = store.url, "", dict(store.storage_options)
    secrets = [SECRET]
    if name == "web":
        url, query = url.replace("://", f"://me:{SECRET}@"), f"?sig={SECRET}"
        options = {"token": SECRET, "headers": {"x-key": SECRET}}
    elif name.startswith("bucket"):
        secrets = [options["secret"]]
    elif name == "azure":
        query = "?" + store.sas("rwdl")
        secrets = [store.azurite.key, query.partition("sig=")[2].partition("&")[0]]
    elif name.endswith("gcs"):
        options = {"endpoint_url": options.get("gs", options)["endpoint_url"], "token": SECRET}
    elif name.endswith("ftp"):
        secrets = [PASSWORD]
    elif name == "webhdfs":
        query = f"?delegation={SECRET}&user.name=x"
    elif name.endswith("hdfs"):
        options["extra_conf"] = {"hadoop.job.ugi": f"me,{SECRET}"}
    return url, query, options, secrets


WITHOUT_SECRETS = ["disk", "plugin", "async_fsspec"]


@pytest.mark.parametrize("name", [name for name in STORES if name not in WITHOUT_SECRETS])
def test_every_store(name, request, shown, caplog, tmp_path):
    store = request.getfixturevalue(name)
    for key, data in FILES.items():
        store.put(key, data)
    url, query, options, secrets = with_secrets(name, store)
    caplog.clear()

    def at(key):
        return f"{url}/{key}{query}"

    with (
        warnings.catch_warnings(record=True, action="always") as warned,
        shown(sync.Client(storage_options=options, retry=ONCE, cache=tmp_path)) as client,
    ):
        with client.open(Shard(at("bad.jsonl")), positions=True, on_error="skip") as reader:
            shown(list(reader), reader, reader.state_dict(), reader.stats, reader.shards)
            assert reader.stats.skipped == 1
        shown.error_of(lambda: client.ls(Shard(at("absent"))))
        if name not in SLOW:
            shown.error_of(lambda: list(client.open(at("cut.gz"))))
            shown.error_of(lambda: list(client.open(at("d/a.tsv"), max_record=1)))
            shown.error_of(lambda: list(client.open(Shard(at("d/a.tsv"), size=99))))
            shown.error_of(lambda: client.ls(at("d/a@2.tsv")))
            shown.error_of(lambda: client.ls(shown(Manifest(at("d/a.tsv")))))
            shown.error_of(lambda: client.open([at("d/a.tsv"), at("bad.jsonl")]).__enter__())
            shown.error_of(lambda: client.open_indexed(at("d/a.tsv"), missing_index="error"))
            shown.error_of(lambda: client.create(at("d/a.tsv")).close())
            with client.open_indexed(at("d/{a,b}.tsv")) as table, table.reader() as rows:
                shown(table, table.locate(2), table.shards, next(rows), rows, rows.state_dict())
    if refused := getattr(store, "refused_options", None):
        wrong = (options if name != "azure" else {}) | refused
        shown.error_of(lambda: sync.ls(f"{url}/d/", storage_options=wrong, retry=ONCE))
        secrets += [refused[each] for each in ("account_key",) if each in refused]
    shown(caplog.text, [each.message for each in warned])
    shown([(file, file.read_bytes()) for file in tmp_path.rglob("*") if file.is_file()])
    shown.check(*secrets)


URLS = [
    f"https://me:{SECRET}@127.0.0.1",
    f"https://{SECRET}@127.0.0.1/a",
    f"https://me:a@{SECRET}@127.0.0.1/a",
    f"ftp://me@example.org:{SECRET}@127.0.0.1/a",
    f"https://127.0.0.1/a?X-Amz-Signature={SECRET}/b",
    f"az://box/a?sv=1&sig={SECRET}",
    f"s3://id:{SECRET}@bucket/a",
    f"s3://id:{SECRET}/{SECRET}@bucket/a",
]


@pytest.mark.parametrize("url", URLS)
def test_values_that_hold_a_url(url, shown):
    shown(Shard(url), Directory(url), Manifest(url), NotFoundError("no", url=url))
    shown.check(SECRET)


def test_a_key_pair_in_an_s3_url_is_refused_unseen(shown):
    options = {"endpoint_url": "http://127.0.0.1:1", "anon": True}
    for url in URLS[-2:]:
        shown.error_of(lambda url=url: sync.ls(url, storage_options=options, retry=ONCE))
    shown.check(SECRET)


@pytest.mark.parametrize(
    "options",
    [
        {"secret": f"{SECRET}\n"},
        {"unknown": SECRET},
        {"endpoint_url": f"http://me:{SECRET}@127.0.0.1"},
        {"connection_string": SECRET},
        {"account_host": "http://127.0.0.1:1/a", "account_key": SECRET},
        {"port": SECRET},
        {f"nope://me:{SECRET}@a": {}},
    ],
    ids=lambda options: next(iter(options))[:4],
)
def test_options_that_are_refused(options, shown):
    url = "gs://box/a" if "endpoint_url" in options else "az://box/a"
    shown.error_of(lambda: sync.ls(url, storage_options=options, retry=ONCE))
    shown.check(SECRET)


@pytest.fixture
def signed(web):
    """Makes the URL of a key, with a password and a signature."""
    for key, data in FILES.items():
        web.put(key, data)
    return lambda key: f"{web.url.replace('://', f'://me:{SECRET}@')}/{key}?sig={SECRET}"


def test_the_command_line(signed, shown, tmp_path):
    good, bad, saved = signed("d/{a,b}.tsv"), signed("cut.gz"), tmp_path / "saved.json"
    commands = {
        ("ls", "-l", good): 0,
        ("count", good, "--save", saved): 0,
        ("verify", bad, signed("d/a.tsv")): 1,
        ("verify", "--json", bad): 1,
        ("get", signed("d/a.tsv"), "9"): 1,
        ("reshard", good, signed("out@2.tsv")): 1,
        ("head", good, "-n", bad): 2,
        ("cat", good, "-o", f"{SECRET}=="): 2,
    }
    for arguments, status in commands.items():
        command = [sys.executable, "-m", "aioshard", *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        shown(done.stdout, done.stderr)
    shown(saved.read_text())
    shown.check(SECRET)


def test_compat(signed, shown, caplog):
    good, absent = signed("d/a.tsv"), signed("absent.tsv")
    with warnings.catch_warnings(record=True, action="always") as warned:
        file = shown(tsv.TSVFile(good))
        assert file[1] == ["b", "2"]
        shown.error_of(lambda: file[9], IndexError)
        shown.error_of(lambda: tsv.TSVFile(absent)[0], OSError)
        shown(tsv.CompositeTSVFile([good]))
        shown.error_of(lambda: tsv.load_list_file(absent), OSError)
    util = shown(hadoop.HadoopUtil(None, "hdfs://127.0.0.1:1", f"me,{SECRET}"))
    shown(hadoop.HadoopDataset(None, "hdfs://127.0.0.1:1", f"me,{SECRET}"))
    with util.open(good) as text:
        shown(text, text.read())
    shown.error_of(lambda: util.open(absent).read(), OSError)
    shown.error_of(lambda: sagemaker.get_data_source_instance(good, None), ValueError)
    shown.error_of(lambda: sharded_files.parse_sharded_file_spec(good), ValueError)
    shown(caplog.text, [each.message for each in warned])
    shown.check(SECRET)


def test_petastorm_s_readers(signed, shown):
    need_package("pyarrow")
    from aioshard.compat import petastorm, pycarbon

    for make in (petastorm.make_reader, petastorm.make_batch_reader, pycarbon.make_carbon_reader):
        for key in ("absent.parquet", "d/a.tsv"):
            shown.error_of(lambda: next(make(signed(key))), Exception)  # noqa: B023
    shown.check(SECRET)


def test_the_torch_data_sets(signed, shown, caplog):
    need_package("torch")
    from aioshard.torch import MixDataset, ShardDataset, TableDataset

    options = {"storage_options": {"token": SECRET}}
    shards = ShardDataset(signed("d/{a,b}.tsv"), **options)
    for dataset in (shards, MixDataset([ShardDataset(signed("d/a.tsv"), **options)], [1])):
        records = iter(dataset)
        shown(next(records), dataset, records, dataset.state_dict(), list(records))
    with pytest.warns(match="index") as warned:
        table = shown(TableDataset(signed("d/a.tsv"), **options))
    shown(table[0], caplog.text, [each.message for each in warned])
    shown.error_of(lambda: list(ShardDataset(signed("cut.gz"), **options)))
    shown.check(SECRET)
