"""The option `schema` for row formats. Importing this loads pyarrow."""

from collections.abc import Mapping, Sequence
from contextlib import aclosing, suppress
from functools import partial
from typing import Any

import pyarrow as pa

from aioshard.errors import CorruptError, SpecError
from aioshard.formats.base import Format
from aioshard.formats.columnar.fixed import FixedSchema, infer_schema
from aioshard.formats.frames import WHOLE_SHARD
from aioshard.formats.partitions import Partitions
from aioshard.formats.selection import matching, no_such_column, unmatched
from aioshard.protocols import SplitContext
from aioshard.reading.options import Column, Settings
from aioshard.reading.produce.heads import Heads
from aioshard.reading.records import Encoded, Functions
from aioshard.runtime.threads import Threads
from aioshard.shard import Shard
from aioshard.specs.origins import is_pipe

# The first records end at whichever of these comes first. Changing one changes inferred types.
_MOST_RECORDS = 10_000
_MOST_BYTES = 1_000_000
_MOST_SHARDS = 16  # Of those that have records.


class _Sample:
    """The data set's first records. They depend on no rank, order or state."""

    def __init__(self, format: Format[Any], settings: Settings, heads: Heads) -> None:
        self._format = format
        self._settings = settings
        self._heads = heads
        self._parts: list[Encoded] = []
        self._header: dict[str, None] = {}
        self._frames = self._bytes = 0

    async def read(self, shards: Sequence[Shard]) -> None:
        with_records = 0
        for shard in shards:
            if is_pipe(shard):
                reason = "a pipe can be read only once, so pass a pyarrow.Schema, not 'infer'"
                raise SpecError(reason, url=shard.url)
            before = self._frames
            with suppress(CorruptError):  # Whoever reads the shard reports that.
                if shard.size != 0 and await self._fills(shard):
                    return
            with_records += self._frames > before
            if with_records == _MOST_SHARDS:
                return

    def schema(self) -> pa.Schema:
        decode = Functions(skips_corrupt=True).apply
        records = [record for part in self._parts for record in decode(part).records]
        dicts = [each for each in records if isinstance(each, Mapping)]
        if dicts or self._header:
            records = [self._header, *dicts]
            if (columns := self._settings.columns) is not None:
                wanted = [*columns, *self._settings.named_columns]
                records = [{n: each[n] for n in matching(wanted, each)} for each in records]
        else:
            records = [each for each in records if isinstance(each, list | tuple)]
        return infer_schema(records, has_types=self._format.has_types)

    async def _fills(self, shard: Shard) -> bool:
        """Add the shard's frames, and say whether there are enough."""
        context = SplitContext(shard, self._settings.max_record, lambda error: None)
        head, rest = await self._heads.from_start(shard)
        self._header |= dict.fromkeys(self._format.column_names(context, head) or ())
        last = 0
        async with aclosing(self._format.read_frames(context, head, WHOLE_SHARD, rest.read)) as all:
            async for block in all:
                starts = block.starts()[: _MOST_RECORDS - self._frames]
                starts = [start for start in starts if self._bytes + start < _MOST_BYTES]
                decode = [block.decode] * len(starts) if block.damaged else block.decode
                self._parts.append(Encoded(block.frames()[: len(starts)], decode))
                self._frames += len(starts)
                if len(starts) < len(block.frames()):
                    return True
                last = max([last, *starts])
        self._bytes += last
        return False


async def fix_schema(
    format: Format[Any],
    settings: Settings,
    shards: Sequence[Shard],
    partitions: Partitions,
    heads: Heads,
    threads: Threads,
) -> FixedSchema:
    """The given or inferred schema, narrowed to the chosen columns and the filter's."""
    schema, columns = settings.schema, settings.columns
    if is_inferred := isinstance(schema, str):
        await (sample := _Sample(format, settings, heads)).read(shards)
        schema = await threads.run(sample.schema)
        # A column that only later shards or records have gets the type that assumes least.
        unknown = pa.null() if format.has_types else pa.string()
        more = {
            name: pa.int64() if kind is int else pa.string()
            for name, kind in partitions.types.items()
        }
        more |= {name: unknown for name in settings.named_columns if name not in more}
        schema = pa.schema(
            [*schema, *[item for item in more.items() if item[0] not in schema.names]]
        )
    names = chosen = schema.names
    if columns is not None:
        chosen = _chosen(columns, names, shards, is_inferred)
    text_columns = [*partitions.types] if format.has_types else names
    would_give = partial(_is_chosen, columns) if is_inferred else None
    hidden = []
    if settings.filter is not None and names:
        settings.filter.check(schema, shards[0].url if shards else "")
        hidden = [name for name in settings.filter.names if name not in chosen]
    schema = pa.schema([schema.field(name) for name in chosen + hidden], schema.metadata)
    return FixedSchema(schema, names, frozenset(text_columns), is_inferred, would_give, hidden)


def _chosen(
    columns: Sequence[Column], names: list[str], shards: Sequence[Shard], is_inferred: bool
) -> list[str]:
    if is_inferred and not names:  # There are no records.
        return []
    places = [column for column in columns if isinstance(column, int)]
    outside = [place for place in places if not -len(names) <= place < len(names)]
    for column in outside if places else unmatched(columns, names):
        raise no_such_column(column, names, shards[0].url if shards else "")
    return list(dict.fromkeys([names[place] for place in places] or matching(columns, names)))


def _is_chosen(columns: Sequence[Column] | None, name: str) -> bool:
    return columns is None or bool(matching(columns, [name]))
