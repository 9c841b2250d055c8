"""What `filters` does while a reader opens: it prunes folders, and checks its columns."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import aclosing, suppress
from itertools import compress, islice
from operator import not_
from typing import Any

import pyarrow as pa

from aioshard.errors import AccessError, CorruptError, NotFoundError
from aioshard.formats.base import Format
from aioshard.formats.columnar.filters.filter import Filter, array_of, mismatch
from aioshard.formats.columnar.filters.folders import may_match
from aioshard.formats.frames import WHOLE_SHARD
from aioshard.formats.partitions import Partitions
from aioshard.formats.selection import no_such_column, shards_to_search
from aioshard.protocols import SplitContext
from aioshard.reading.options import Settings
from aioshard.reading.produce.heads import Heads, can_look_at
from aioshard.reading.records import Encoded, Functions
from aioshard.runtime.threads import Threads
from aioshard.shard import Shard

# A search for a filter's columns ends at these: in each shard, and in all.
_MOST_RECORDS, _MOST_BYTES = 10_000, 1_000_000
_MOST_SHARDS = 16
_AT_ONCE = 256  # Records.


class FolderPruner:
    """Chooses the folders to list and the shards to read, by the `keys` in their paths."""

    def __init__(
        self, filter: Filter, keys: Collection[str], schema: Any, threads: Threads
    ) -> None:
        self._filter = filter
        self.keys = keys
        self._schema = schema if isinstance(schema, pa.Schema) else None
        self._threads = threads
        self._unlisted: list[Shard] = []
        """A stand-in for each folder that was not listed. Its values count for their types."""

    async def folders_to_list(self, top: str, folders: list[str]) -> list[str]:
        """If none can match, the first is listed all the same, to show the columns."""
        shards = [Shard(f"{each}_", name=f"{each.removeprefix(top)}_") for each in folders]
        verdicts, _ = await self._threads.run(self._may_match, shards)
        verdicts[0] |= not any(verdicts)
        self._unlisted += compress(shards, map(not_, verdicts))
        return list(compress(folders, verdicts))

    async def divide(self, shards: list[Shard]) -> tuple[list[Shard], list[Shard], set[str]]:
        """The shards to read, the others with the stand-ins, and the keys that decided it."""
        if not shards:
            return [], [], set()
        verdicts, keys = await self._threads.run(self._may_match, shards)
        pruned = [*compress(shards, map(not_, verdicts)), *self._unlisted]
        return list(compress(shards, verdicts)), pruned, keys if pruned else set()

    def _may_match(self, shards: list[Shard]) -> tuple[list[bool], set[str]]:
        partitions = Partitions([*shards, *self._unlisted], "auto", self.keys, False)
        return may_match(shards, self._filter, partitions, self._schema), set(partitions.types)


class FirstRecords:
    """Looks for a filter's columns in the first records of a row format's shards."""

    def __init__(
        self, filter: Filter, format: Format[Any], heads: Heads, settings: Settings
    ) -> None:
        self._filter = filter
        self._format = format
        self._heads = heads
        self._max_record = settings.max_record
        self._has_schema = settings.schema is not None
        self._records: list[Any] = []
        self._columns: dict[str, Any] = {}
        """A value of each column that was seen, and if possible one that is not null."""

    async def check(self, shards: Sequence[Shard], partitions: Partitions) -> None:
        """Raise `SpecError` for a column that no record has, or if the filter fits no record."""
        shards = list(filter(can_look_at, shards))
        if not shards:
            return
        constants = {name: kind() for name, kind in partitions.types.items()}
        paths = [path for path in self._filter.paths if path[0] not in constants]
        others = shards_to_search(shards[1:])
        for shard in [shards[0], *others[:: len(others) // _MOST_SHARDS + 1]]:
            await self._read(shard, paths)
            if self._columns and all(map(self._has, paths)):
                break
        columns, url = constants | self._columns, shards[0].url
        if self._columns and (unknown := [path for path in paths if not self._has(path)]):
            raise no_such_column(".".join(unknown[0]), columns, url)
        if self._has_schema:  # Its types are checked when it has been inferred.
            return
        records = [constants | each if isinstance(each, dict) else each for each in self._records]
        records = [each for each in records or [columns] if self._has_values(each)] or [columns]
        _, errors = self._filter.test_records(records[:_AT_ONCE], None)
        if len(errors) == len(records[:_AT_ONCE]):
            schema = pa.schema([(name, _type_of(value)) for name, value in columns.items()])
            is_text = all(isinstance(value, str) for value in self._columns.values())
            advice = "; to read text as numbers or dates, pass schema='infer'" * is_text
            raise mismatch(errors[0], schema, url, advice)

    async def stored_names(self, shards: Sequence[Shard]) -> set[str]:
        for shard in islice(filter(can_look_at, shards), _MOST_SHARDS):
            if not self._columns:
                await self._read(shard, ())
        return set(self._columns)

    async def _read(self, shard: Shard, paths: Collection[tuple[str, ...]]) -> None:
        """Read on until there is a record, and each of these paths has been seen."""
        context, count = SplitContext(shard, self._max_record, lambda error: None), 0
        with suppress(CorruptError, NotFoundError, AccessError):  # Its reader reports these.
            head, rest = await self._heads.from_start(shard)
            self._columns |= dict.fromkeys(self._format.column_names(context, head) or (), "")
            blocks = self._format.read_frames(context, head, WHOLE_SHARD, rest.read)
            async with aclosing(blocks):
                async for block in blocks:
                    frames = block.frames()
                    for low in range(0, len(frames), _AT_ONCE):
                        part = frames[low : low + _AT_ONCE]
                        self._add(Encoded(part, [block.decode] * len(part)))
                        count += len(part)
                        if count >= _MOST_RECORDS or all(map(self._has, paths)):
                            return
                    if block.end >= _MOST_BYTES:
                        return

    def _add(self, encoded: Encoded) -> None:
        records = Functions(skips_corrupt=True).apply(encoded).records
        self._records = [*filter(self._has_values, [*self._records, *records])][:_AT_ONCE]
        for record in records:
            if isinstance(record, list | tuple):
                record = {f"f{place}": value for place, value in enumerate(record)}
            for name, value in record.items() if isinstance(record, Mapping) else ():
                known = self._columns.get(name)
                if isinstance(known, dict) and isinstance(value, dict):
                    self._columns[name] = _merged(known, value)
                elif known is None:
                    self._columns[name] = value

    def _has_values(self, record: Any) -> bool:
        """Whether it has a value in each of the filter's columns that the records store."""
        values = zip(self._filter.names, self._filter.columns_of([record]), strict=True)
        return all(value is not None or self._columns.get(name) is None for name, [value] in values)

    def _has(self, path: tuple[str, ...]) -> bool:
        value: Any = self._columns
        for name in path:
            if not isinstance(value, dict) or name not in value:
                return value is None
            value = value[name]
        return True


def _merged(known: dict[str, Any], more: dict[str, Any]) -> dict[str, Any]:
    both = [
        name for name in known if isinstance(known[name], dict) and isinstance(more.get(name), dict)
    ]
    return more | known | {name: _merged(known[name], more[name]) for name in both}


def _type_of(value: Any) -> pa.DataType:
    with suppress(pa.ArrowException, OverflowError, TypeError, UnicodeError):
        return array_of([value], None).type
    return pa.null()
