"""`ColumnarFormat`. It does no I/O: it asks for byte ranges, and is handed their bytes."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from aioshard.errors import SpecError, missing_extra
from aioshard.formats.base import Format
from aioshard.formats.frames import Extent, Parser
from aioshard.protocols import SplitContext

if TYPE_CHECKING:
    import pyarrow as pa

Range = tuple[int, int]
"""A start and an exclusive stop, within the file."""

Bytes = bytes | memoryview


class RowGroup(NamedTuple):
    """Rows that are fetched and decoded together.

    `offset` is where it starts in the file, which decides its piece; offsets never fall. `rows`
    leaves out deleted ones. `weight` is roughly its bytes once decoded, and is part of the
    shuffled order.
    """

    offset: int
    rows: int
    weight: int


class Statistics(NamedTuple):
    """What is known of a column in one row group. A flag is false only if that is certain.

    `low` and `high` bound all values but null and NaN, or are both `None`. `family` says what they
    are: "number", "bool", "bytes" (also for text, as UTF-8), or exact seconds for "date" (also for
    a timestamp without a zone), "instant", "time" and "duration".
    """

    has_values: bool
    has_nulls: bool
    has_nan: bool
    family: str | None
    low: Any
    high: Any


class Layout(ABC):
    """A columnar file's `schema` and `row_groups`, and their decoder. Any thread may use it."""

    schema: "pa.Schema"
    row_groups: Sequence[RowGroup]

    @abstractmethod
    def ranges(self, row_group: int, names: Sequence[str]) -> list[Range]:
        """The `(start, stop)` byte ranges that these top-level columns of a row group need."""

    @abstractmethod
    def decode(self, row_group: int, names: Sequence[str], data: Sequence[Bytes]) -> "pa.Table":
        """These columns, in this order, from the bytes of their `ranges`. Raises `CorruptError`."""

    def statistics(self, row_group: int, path: tuple[str, ...]) -> Statistics | None:
        """What the footer tells of a column, or of a field in its structs. By default, nothing."""
        return None


LayoutSteps = Generator[list[Range], list[bytes], Layout]


class ColumnarFormat(Format[dict[str, Any]]):
    """A format of row groups that decode to Arrow. A subclass needs a `name` and `read_layout`.

    With `maps_as_dicts`, a value of Arrow's map type is a dict and not a list of pairs.
    `deletions_suffix` ends the names of files that list a shard's deleted rows. Such a file is
    in the shard's folder, and has the shard's name up to the last hyphen.

    `stream_format` reads shards that have no footer, in one pass. Each `Frames` of its parser is
    one `Layout`: first one with only the schema, which the head must hold, and then one for each
    row group, which needs no `ranges`. It is used if the first shard has its signature, is
    compressed or is a pipe, unless `even` needs every shard's `read_layout`.
    """

    columns_by = "name"
    maps_as_dicts = False
    deletions_suffix: str | None = None
    stream_format: ClassVar[Format[Layout] | None] = None

    @abstractmethod
    def read_layout(self, url: str, size: int, deletions: Mapping[str, bytes]) -> LayoutSteps:
        """A generator: it yields lists of byte ranges, is sent their bytes, and returns a layout.

        `deletions` has the content of the folder's deletion files, by name.
        """

    def make_parser(self, context: SplitContext, head: bytes, extent: Extent) -> Parser:
        raise SpecError(
            f"this is {self.name} data; open it with format={self.name!r}"
            if self.stream_format
            else f"{self.name} is read from its end, so it cannot be split as a stream; save it "
            f"to a file, and open that with format={self.name!r}",
            url=context.shard.url,
        )


def check_installed() -> None:
    if not (find_spec("pyarrow") and find_spec("numpy")):
        raise missing_extra("columnar")
