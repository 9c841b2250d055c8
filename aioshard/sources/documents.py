"""Parsing JSON from a store. Any fault in it is a `ValueError`."""

from typing import Annotated, TypeVar

import msgspec

from aioshard.shard import MAX_SIZE

T = TypeVar("T")

Size = Annotated[int, msgspec.Meta(ge=0, le=MAX_SIZE)]


def parse_json(body: bytes, kind: type[T]) -> T:
    """Numbers may come as text, as GCS's do."""
    try:
        return msgspec.json.decode(body, type=kind, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None
