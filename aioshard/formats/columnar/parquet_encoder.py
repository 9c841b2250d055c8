"""Writes Parquet with pyarrow, which is imported when a shard is begun."""

from typing import TYPE_CHECKING, Any, BinaryIO

from aioshard.formats.encoder import ColumnarEncoder

if TYPE_CHECKING:
    import pyarrow as pa


class ParquetEncoder(ColumnarEncoder):
    compressions = ("zstd", "snappy", "gzip", "lz4", "brotli")

    def open_shard(self, file: BinaryIO, schema: "pa.Schema", compression: str | None) -> Any:
        import pyarrow.parquet as pq

        return pq.ParquetWriter(file, schema, compression=compression or "none")
