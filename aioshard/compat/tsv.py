"""Microsoft's `TSVFile` and `CompositeTSVFile`, over `aioshard.sync.open_indexed`."""

import os
import tempfile
import weakref
from bisect import bisect_right
from collections.abc import Iterable
from contextlib import suppress
from itertools import accumulate
from operator import index as as_int
from typing import Any, SupportsIndex

from aioshard import AccessError, CorruptError, ExistsError, Shard, SpecError, sync
from aioshard.compat._blobs import Container, OpenedSource, Opener
from aioshard.compat._chunks import open_lines
from aioshard.index.files import beside
from aioshard.table.options import LooseClasses
from aioshard.urls import redact, split_query

__all__ = ["CompositeTSVFile", "TSVFile", "generate_lineidx", "load_list_file"]

Path = str | os.PathLike[str]
Boundaries = list[tuple[int, int]]

_FORMAT = "byte_lines"  # The fastest, since columns are decoded and stripped here.
_BOM = "\ufeff"

_clients: weakref.WeakValueDictionary[Any, sync.Client] = weakref.WeakValueDictionary()


def generate_lineidx(filein: Path, idxout: Path) -> None:
    """Write the offset of each line, replacing `idxout` whole."""
    _write_index(_shared_client(), os.fspath(filein), os.fspath(idxout), overwrite=True)


def load_list_file(fname: Path) -> list[str]:
    """The stripped lines, without a last empty one."""
    with open_lines(os.fspath(fname), "utf-8-sig") as file:
        file.reconfigure(newline=None)  # A name holds no CR, so that ends a line too.
        lines = [line.strip() for line in file]
    return lines[:-1] if lines and not lines[-1] else lines


def _shared_client() -> sync.Client:
    """One client, and so one thread, for all files opened under the same environment."""
    return _clients.setdefault(frozenset(os.environ.items()), sync.Client())


def _write_index(client: sync.Client, data: str, index: str, *, overwrite: bool) -> None:
    if split_query(index)[0].endswith((".lineidx", ".lineidx.8b")):
        client.build_index(Shard(data), target=index, overwrite=overwrite, format=_FORMAT)
        return
    # `build_index` would take any other name for a folder.
    with tempfile.TemporaryDirectory() as folder:
        [built] = client.build_index(Shard(data), target=folder, format=_FORMAT)
        with (
            open(built, "rb") as file,
            client.create(index, format="raw", compression=None, overwrite=overwrite) as writer,
        ):
            writer.write_many(iter(lambda: file.read(1 << 20), b""))


class _TSVBase:
    """Rows of tab-separated text, from a table that is opened when first needed."""

    _table: sync.Table[bytes] | None = None

    def _open(self) -> sync.Table[bytes]:
        raise NotImplementedError

    def _opened(self) -> sync.Table[bytes]:
        if (table := self._table) is None:
            table = self._table = self._open()
        return table

    def seek(self, idx: SupportsIndex) -> list[str]:
        """A row's columns, each stripped of white space."""
        if (table := self._table) is None:
            table = self._opened()
        try:
            text = table.get(idx).decode()
        except UnicodeDecodeError:
            raise self._undecodable(idx) from None
        if text[0] == _BOM and not table.locate(idx).number:
            text = text[1:]
        return [column.strip() for column in text.split("\t")]

    def __getitem__(self, index: SupportsIndex) -> list[str]:
        return self.seek(index)

    def _undecodable(self, index: SupportsIndex) -> CorruptError:
        at = self._opened().locate(index)
        return CorruptError(f"row {at.number} is not UTF-8", url=at.shard.url, offset=at.offset)

    def _key(self, index: SupportsIndex) -> str:
        table = self._opened()
        first: Any = table.key(index)
        try:
            key: str = first.decode()
        except UnicodeDecodeError:
            raise self._undecodable(index) from None
        if key.startswith(_BOM) and not table.locate(index).number:
            key = key[1:]
        return key.strip()


class TSVFile(_TSVBase):
    """Rows by number from one file, selected by its `.linelist` and `.chunks` if it has them."""

    def __init__(
        self,
        tsv_file: Path,
        if_generate_lineidx: bool = True,
        lineidx: Path | None = None,
        class_selector: Iterable[str] | None = None,
        blob_storage: Opener | None = None,
    ) -> None:
        self.tsv_file = self._url = os.fspath(tsv_file)
        self.lineidx = os.fspath(lineidx) if lineidx else beside(self.tsv_file, ".lineidx")
        self._index = self.lineidx if lineidx or blob_storage is not None else None
        self._classes = _classes(class_selector, must_exist=False)
        self._may_scan = if_generate_lineidx
        self._size: int | None = None
        self._source = None
        if blob_storage is None:
            self._client = _shared_client()
        else:
            self._source = OpenedSource(blob_storage, self.tsv_file)
            self._client, self._url = sync.Client(sources=self._source.sources), self._source.url
        if if_generate_lineidx and not self._client.ls(Shard(self.lineidx), missing_ok=True):
            self._generate_index()

    def __repr__(self) -> str:
        return f"TSVFile(tsv_file='{redact(self.tsv_file)}')"

    def __len__(self) -> int:
        return self.num_rows()

    def num_rows(self, gcf: bool = False) -> int:
        """The number of rows. With `gcf`, the offsets are freed afterwards."""
        if self._size is None:
            self._size = len(self._opened())
        if gcf:
            self.gcidx()
        return self._size

    def seek_first_column(self, idx: SupportsIndex) -> str:
        """`self[idx][0]`, without reading the rest of the row."""
        return self._key(idx)

    def get_key(self, idx: SupportsIndex) -> str:
        return self.seek_first_column(idx)

    def get_class_boundaries(self) -> Boundaries | None:
        return self._opened().class_boundaries

    def gcidx(self) -> None:
        """Free the offsets. The next row loads them again."""
        self._table = None

    def _generate_index(self) -> None:
        if self._source is not None:
            self._source.open()
        try:
            with suppress(ExistsError):  # Another process was first, or there is a `.lineidx.8b`.
                if self._index is None:
                    self._client.build_index(Shard(self._url), format=_FORMAT)
                else:
                    _write_index(self._client, self._url, self._index, overwrite=False)
        except (AccessError, SpecError):
            self._index = None  # Opening scans the file instead, or says what else is wrong.

    def _open(self) -> sync.Table[bytes]:
        if (source := self._source) is not None:
            source.open()
            for suffix in ".linelist", ".chunks":
                for shard in self._client.ls(Shard(beside(self.tsv_file, suffix)), missing_ok=True):
                    [data] = self._client.open(shard, format="whole")
                    source.sidecars[beside(source.url, suffix)] = data
        return self._client.open_indexed(
            Shard(self._url),
            format=_FORMAT,
            index=self._index,
            classes=self._classes,
            missing_index="build" if self._may_scan else "error",
        )


class CompositeTSVFile(_TSVBase):
    """Rows by number through several files, which are read where they lie.

    With `sas_token_path`, a path that holds the container's name stands for a blob. `is_train` and
    `azcopy_path` have no effect, since nothing is downloaded.
    """

    def __init__(
        self,
        file_list: Iterable[Path],
        root: Path = ".",
        class_selector: Iterable[str] | None = None,
        is_train: bool = True,
        sas_token_path: Path | None = None,
        azcopy_path: Path | None = None,
    ) -> None:
        if isinstance(file_list, str | os.PathLike):
            raise TypeError("file_list must be a list of paths; load_list_file reads one")
        if is_train not in (True, False):
            raise TypeError(f"is_train must be True or False, not {is_train!r}")
        if not isinstance(azcopy_path, str | os.PathLike | None):
            raise TypeError(f"azcopy_path must be a path, not {type(azcopy_path).__name__}")
        self.file_list = [os.fspath(name) for name in file_list]
        self.root = os.fspath(root)
        self._classes = _classes(class_selector, must_exist=True)
        self._container = None
        if sas_token_path:
            first_line = next(iter(load_list_file(sas_token_path)), "")
            self._container = Container(first_line, os.fspath(sas_token_path))
            self._client = sync.Client(storage_options=self._container.storage_options)
        else:
            self._client = _shared_client()
        self.initialized = False
        self.initialize()

    def initialize(self) -> None:
        """Load the indexes. The constructor has done so."""
        if not self.initialized:
            self.chunk_sizes = self._opened().shard_sizes
            self._ends = list(accumulate(self.chunk_sizes))
            urls = map(self._url_of, self.file_list)
            self.tsvs = list(map(self._member, urls, self.chunk_sizes))
            self.initialized = True

    def __len__(self) -> int:
        return len(self._opened())

    def num_rows(self) -> int:
        return len(self)

    def get_chunk_size(self) -> list[int]:
        return self.chunk_sizes

    def get_key(self, index: SupportsIndex) -> str:
        """The file's name as `file_list` has it, `_`, and the row's key."""
        key, part = self._key(index), bisect_right(self._ends, as_int(index) % len(self))
        return f"{split_query(self.file_list[part])[0]}_{key}"

    def get_class_boundaries(self) -> Boundaries | None:
        """The class spans of each file in turn; `None` if any rows have no `.chunks` file."""
        spans = self._opened().class_boundaries
        return spans if sum(stop - start for start, stop in spans or ()) == len(self) else None

    def _open(self) -> sync.Table[bytes]:
        shards = [Shard(self._url_of(name)) for name in self.file_list]
        return self._client.open_indexed(shards, format=_FORMAT, classes=self._classes)

    def _url_of(self, name: str) -> str:
        if "://" in name:
            return name
        root, query = split_query(self.root)
        path = os.path.join(root, name)
        if self._container is not None and (blob := self._container.url_of(name, path)):
            return blob
        return path + query if "://" in path else path

    def _member(self, url: str, size: int) -> TSVFile:
        member = TSVFile(url, False, class_selector=self._classes)
        member._client, member._size, member._may_scan = self._client, size, True
        return member


def _classes(selector: Iterable[str] | None, *, must_exist: bool) -> LooseClasses | None:
    if selector is None:
        return None
    return LooseClasses(selector if isinstance(selector, str) else tuple(selector), must_exist)
