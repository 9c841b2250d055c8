import gzip
import inspect
from pathlib import Path
from types import SimpleNamespace

import pytest

import aioshard
from aioshard.compat.sagemaker import (
    LineSplitter,
    LocalFileDataSource,
    MultiRecordStrategy,
    NoneSplitter,
    RecordIOSplitter,
    S3DataSource,
    SingleRecordStrategy,
    get_batch_strategy_instance,
    get_data_source_instance,
    get_splitter_instance,
)
from tests.formats import framing
from tests.servers import need_package
from tests.support import write

MIB = 1 << 20


def giving(*records):
    return SimpleNamespace(split=lambda file: records)


def contents(source):
    root = Path(source.get_root_dir())
    return {str(Path(n).relative_to(root)): Path(n).read_bytes() for n in source.get_file_list()}


@pytest.fixture
def session(bucket, tmp_path):
    """As much of a SageMaker session as a data source looks at."""
    boto = need_package("botocore.session").Session()
    boto.set_credentials(bucket.minio.key, bucket.minio.secret)
    config = {"local": {"container_root": str(tmp_path / "root")}}
    return SimpleNamespace(boto_session=boto, config=config, s3_client=bucket.minio.client)


def test_local_sources(tmp_path, monkeypatch):
    files = {"_c": b"1", "a/deep.idx": b"2", "b#1?%20*": b"3"}
    folder = write(tmp_path / "d#1", files)
    (folder / "a/back").symlink_to(folder)
    monkeypatch.chdir(tmp_path)
    for url in f"file://{folder}", "file://d#1/":
        source = get_data_source_instance(url, None)
        assert source.get_file_list() == [str(folder / name) for name in files]
        assert source.get_root_dir() == str(folder)
    assert contents(LocalFileDataSource("d#1/_c")) == {"_c": b"1"}
    assert list(NoneSplitter().split(folder / "b#1?%20*")) == ["3"]
    with pytest.raises(RuntimeError, match="does not exist"):
        LocalFileDataSource("missing")


def test_bad_choices_are_named():
    for choose, value in [
        (lambda value: get_data_source_instance(value, None), "gs://b/x"),
        (get_splitter_instance, "Lines"),
        (lambda value: get_batch_strategy_instance(value, None), "NiceRecord"),
    ]:
        with pytest.raises(ValueError, match=value):
            choose(value)


def test_s3_sources(bucket, session, tmp_path):
    files = {".hidden": b"h", "a#[1].csv": b"a", "a.gz": gzip.compress(b"z"), "empty": b""}
    files |= {"sub/b.idx": b"i", "sub/b.rec": bytes(range(256)) * 40_000}
    for name, data in (files | {"marker/": b""}).items():
        bucket.put(f"in/data/{name}", data)
    bucket.put("in/data2.csv", b"2")
    source = get_data_source_instance(f"{bucket.url}/in/data/", session)
    assert list(contents(source).items()) == list(files.items())
    assert Path(source.get_root_dir()).parent == tmp_path / "root"
    assert contents(S3DataSource(bucket.name, "/in/data", session)) == files | {"data2.csv": b"2"}
    assert contents(S3DataSource(bucket.name, "in/data/a#[1].csv", session)) == {"a#[1].csv": b"a"}
    assert len(get_data_source_instance(bucket.url, session).get_file_list()) == 7


def test_a_failed_download_leaves_nothing(bucket, session, tmp_path):
    bucket.put("a/a1", b"1")
    bucket.put("a1", b"2")
    with pytest.raises(ValueError, match="same local file"):
        S3DataSource(bucket.name, "a", session)
    with pytest.raises(FileNotFoundError):
        S3DataSource(bucket.name, "missing", session)
    session.boto_session.set_credentials(bucket.minio.key, "wrong")
    with pytest.raises(PermissionError):
        S3DataSource(bucket.name, "a1", session)
    assert not list((tmp_path / "root").iterdir())


def test_without_a_session_the_environment_decides(bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", bucket.minio.endpoint)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", bucket.minio.key)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", bucket.minio.secret)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    bucket.put("a.csv", b"1\r\n2")
    assert contents(S3DataSource(bucket.name, "/", None)) == {"a.csv": b"1\r\n2"}
    assert list(LineSplitter().split(f"{bucket.url}/a.csv")) == ["1\r\n", "2"]


@pytest.mark.parametrize(
    "whole", ["é\r\nb\rc", "", b"caf\xe9\n", b"\0\1", gzip.compress(b"a", mtime=0)]
)
def test_no_splitting_changes_nothing(tmp_path, whole):
    path = write(tmp_path, {"a": whole.encode() if isinstance(whole, str) else whole}) / "a"
    for split_type in None, "None":
        assert list(get_splitter_instance(split_type).split(path)) == [whole]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_lines_keep_their_ends(tmp_path, pack):
    records = ["a\r\n", "b\rc\u2028é\n", "\n", "é" * MIB + "\n", "last"]
    path = write(tmp_path, {"a": pack("".join(records).encode()), "bad": pack(b"\xe9\n")}) / "a"
    for file in path, f"file://{path}":
        assert inspect.isgenerator(split := get_splitter_instance("Line").split(file))
        assert list(split) == records
    assert list(MultiRecordStrategy(LineSplitter()).pad(path)) == ["".join(records)]
    with pytest.raises(UnicodeDecodeError):
        list(LineSplitter().split(tmp_path / "bad"))


@pytest.mark.parametrize(
    ("split_type", "frame"), [("RecordIO", framing.mxnet), ("TFRecord", framing.tfrecord)]
)
def test_binary_records(tmp_path, split_type, frame):
    records = [b"", b"four" + framing.MAGIC + b"parts", *(bytes([n]) * 400_000 for n in range(5))]
    path = write(tmp_path, {"a": frame(records), "cut": frame(records)[:-9], "empty": b""}) / "a"
    splitter = get_splitter_instance(split_type)
    single, multi = (
        get_batch_strategy_instance(name, splitter) for name in ("SingleRecord", "MultiRecord")
    )
    assert list(splitter.split(path)) == list(single.pad(path, 1)) == records
    assert list(multi.pad(path, 1)) == [frame(records[:4]), frame(records[4:6]), frame(records[6:])]
    assert list(multi.pad(path, 0)) == [frame(records)]
    assert list(multi.pad(tmp_path / "empty")) == []
    for strategy in single, multi:
        with pytest.raises(RuntimeError, match=r"larger than 0\.25MB"):
            list(strategy.pad(path, 0.25))
        with pytest.raises(aioshard.CorruptError):
            list(strategy.pad(tmp_path / "cut"))


def test_a_subclass_s_split_is_used(tmp_path):
    class Upper(RecordIOSplitter):
        def split(self, file):
            return map(bytes.upper, super().split(file))

    path = write(tmp_path, {"a": framing.sagemaker([b"a", b"b"])}) / "a"
    assert list(MultiRecordStrategy(Upper()).pad(path)) == [b"AB"]


@pytest.mark.parametrize("strategy", [SingleRecordStrategy, MultiRecordStrategy])
def test_the_limit_counts_encoded_bytes(strategy):
    for fitting in "x" * 300_000 + "😀", b"x" * MIB, "é" * (MIB // 2):
        assert list(strategy(giving(fitting)).pad("", 1)) == [fitting]
    for large, small in ("é" * 1_000_000, "a"), (b"x" * (MIB + 1), b"a"):
        assert list(strategy(giving(large)).pad("", 0)) == [large]
        with pytest.raises(RuntimeError):
            next(strategy(giving(large, small)).pad("", 1))
        payloads = strategy(giving(small, large, small)).pad("", 1)
        assert next(payloads) == small
        with pytest.raises(RuntimeError):
            next(payloads)
    with pytest.raises(ValueError, match="cannot be -1"):
        next(strategy(giving("a")).pad("", -1))


def test_batches_are_full_and_never_empty():
    half = b"x" * (MIB // 2)
    assert list(MultiRecordStrategy(giving(*[half] * 5)).pad("", 1)) == [half * 2, half * 2, half]
    assert list(MultiRecordStrategy(giving("12", "", "3")).pad("")) == ["123"]
    for nothing in giving(), giving(""):
        assert list(MultiRecordStrategy(nothing).pad("")) == []
