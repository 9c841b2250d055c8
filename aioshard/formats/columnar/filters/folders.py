"""Ruling out shards and folders by the `key=value` folders in their paths."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa

from aioshard.formats.columnar.filters.filter import Filter
from aioshard.formats.columnar.filters.pruning import by_constants
from aioshard.formats.partitions import Partitions
from aioshard.shard import Shard


def may_match(
    shards: Sequence[Shard],
    filter: Filter,
    partitions: Partitions,
    schema: pa.Schema | None,
) -> list[bool]:
    """For each shard, whether its partitions' values leave room for a match."""
    folders = [(each.url.rpartition("/")[0], each.name.rpartition("/")[0]) for each in shards]
    by_keys: dict[tuple[str, ...], dict[tuple[str, str], dict[str, str | None]]] = defaultdict(dict)
    for folder, shard in dict(zip(folders, shards, strict=True)).items():
        texts = partitions.texts(shard)
        by_keys[tuple(key for key in partitions.types if key in texts)][folder] = texts
    answers: dict[tuple[str, str], bool] = {}
    for present, group in by_keys.items():
        arrays = {}
        for key in present:
            kind = pa.int64() if partitions.types[key] is int else pa.string()
            if schema is not None and key in schema.names:
                kind = schema.field(key).type
            with suppress(pa.ArrowException):  # Reading such a shard reports it.
                arrays[key] = pa.array([each[key] for each in group.values()], pa.string()).cast(
                    kind
                )
        if arrays:
            answers |= zip(group, by_constants(filter.node, pa.table(arrays)).tolist(), strict=True)
    return [answers.get(folder, True) for folder in folders]
