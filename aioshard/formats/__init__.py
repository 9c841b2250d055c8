"""The built-in record formats, and what it takes to write another.

Pass an instance as `format=` to give a format options.
"""

from aioshard.formats.base import Format
from aioshard.formats.columnar.base import ColumnarFormat, Layout, RowGroup, Statistics
from aioshard.formats.columnar.formats import Arrow, CarbonData, Parquet
from aioshard.formats.csv import Csv
from aioshard.formats.encoder import ColumnarEncoder, Encoder
from aioshard.formats.frames import Damaged, Extent, Frames, Parser
from aioshard.formats.indexes import IndexKind
from aioshard.formats.json import Json
from aioshard.formats.jsonl import Jsonl
from aioshard.formats.lines import ByteLines
from aioshard.formats.recordio import RecordIO
from aioshard.formats.tar import Tar
from aioshard.formats.text import Text, Tsv
from aioshard.formats.tfrecord import TFRecord
from aioshard.formats.whole import Whole

__all__ = [
    "Arrow",
    "ByteLines",
    "CarbonData",
    "ColumnarEncoder",
    "ColumnarFormat",
    "Csv",
    "Damaged",
    "Encoder",
    "Extent",
    "Format",
    "Frames",
    "IndexKind",
    "Json",
    "Jsonl",
    "Layout",
    "Parquet",
    "Parser",
    "RecordIO",
    "RowGroup",
    "Statistics",
    "TFRecord",
    "Tar",
    "Text",
    "Tsv",
    "Whole",
]
