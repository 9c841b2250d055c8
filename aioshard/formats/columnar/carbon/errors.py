"""The decoders raise errors without a URL. `naming_file` adds it, and the column."""

from collections.abc import Iterator
from contextlib import contextmanager

from aioshard.errors import CorruptError, LimitError, SpecError


def unsupported(feature: str) -> SpecError:
    return SpecError(f"this CarbonData feature is not supported: {feature}")


@contextmanager
def naming_file(url: str, part: str = "") -> Iterator[None]:
    try:
        yield
    except (CorruptError, LimitError, SpecError) as error:
        reason = f"{part}: {error.reason}" if part else error.reason
        kind = CorruptError if isinstance(error, CorruptError) else type(error)
        raise kind(reason, url=url) from error.__cause__
