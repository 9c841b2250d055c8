"""Shards as a Ray `Dataset`. The driver lists them once, and each read task is one rank."""

from aioshard.errors import MissingExtraError, missing_extra

try:
    from aioshard.ray.datasource import read
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] not in ("numpy", "pyarrow", "ray"):
        raise
    raise MissingExtraError(missing_extra("ray").reason) from error

__all__ = ["read"]
