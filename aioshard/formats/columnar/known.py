"""The columnar formats. Their decoders are imported when a file is opened."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any, ClassVar, Literal

from aioshard.errors import SpecError, missing_extra
from aioshard.formats.base import Cutter, Extent, Format
from aioshard.formats.columnar.shape import Opening
from aioshard.protocols import SplitContext


def check_installed() -> None:
    if not (find_spec("pyarrow") and find_spec("numpy")):
        raise missing_extra("columnar")


class ColumnarFormat(Format[dict[str, Any]]):
    _signature: ClassVar[bytes]
    _decoder_module: ClassVar[str]
    _deletions_suffix: ClassVar[str | None] = None
    """Of the files beside a shard that list its deleted rows."""
    _maps_as_dicts: ClassVar[bool] = False

    @property
    def _columns_by(self) -> Literal["name"]:
        return "name"

    def _recognises(self, head: bytes) -> bool:
        return head.startswith(self._signature)

    def _cutter(self, context: SplitContext, head: bytes, extent: Extent) -> Cutter:
        raise SpecError(
            f"{self.name} is read from its end, so it cannot be split as a stream; save it to a "
            f"file, and open that with format={self.name!r}",
            url=context.shard.url,
        )

    def _load(self) -> None:
        import_module(self._decoder_module)

    @abstractmethod
    def _layout(self, url: str, size: int, deletions: Mapping[str, bytes]) -> Opening: ...


@dataclass(frozen=True, kw_only=True)
class Parquet(ColumnarFormat):
    """A `dict` for each row, as pyarrow decodes it."""

    name = "parquet"
    suffixes = (".parquet", ".parq", ".pq")
    _signature = b"PAR1\x15"
    _decoder_module = "aioshard.formats.columnar.parquet"

    def _layout(self, url: str, size: int, deletions: Mapping[str, bytes]) -> Opening:
        from aioshard.formats.columnar.parquet import open_layout

        return open_layout(url, size)


@dataclass(frozen=True, kw_only=True)
class CarbonData(ColumnarFormat):
    """A `dict` for each row of a V3 file."""

    name = "carbondata"
    suffixes = (".carbondata",)
    _signature = b"\x15\x06\x19"
    _decoder_module = "aioshard.formats.columnar.carbon"
    _deletions_suffix = ".deletedelta"
    _maps_as_dicts = True

    def _layout(self, url: str, size: int, deletions: Mapping[str, bytes]) -> Opening:
        from aioshard.formats.columnar.carbon import open_layout

        return open_layout(url, size, deletions)
