"""The built-in columnar formats. Their decoders are imported when a file is opened."""

from collections.abc import Mapping
from dataclasses import dataclass

from aioshard.formats.columnar.base import ColumnarFormat, LayoutSteps


@dataclass(frozen=True, kw_only=True)
class Parquet(ColumnarFormat):
    """A `dict` for each row, as pyarrow decodes it. It has no options, and needs `[columnar]`."""

    name = "parquet"
    suffixes = (".parquet", ".parq", ".pq")

    def has_signature(self, head: bytes) -> bool:
        return head.startswith(b"PAR1\x15")

    def read_layout(self, url: str, size: int, deletions: Mapping[str, bytes]) -> LayoutSteps:
        from aioshard.formats.columnar.parquet import open_layout

        return (yield from open_layout(url, size))


@dataclass(frozen=True, kw_only=True)
class CarbonData(ColumnarFormat):
    """A `dict` for each live row of a V3 file. It has no options, and needs `[columnar]`."""

    name = "carbondata"
    suffixes = (".carbondata",)
    deletions_suffix = ".deletedelta"
    maps_as_dicts = True

    def has_signature(self, head: bytes) -> bool:
        return head.startswith(b"\x15\x06\x19")

    def read_layout(self, url: str, size: int, deletions: Mapping[str, bytes]) -> LayoutSteps:
        from aioshard.formats.columnar.carbon import open_layout

        return (yield from open_layout(url, size, deletions))
