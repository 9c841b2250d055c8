"""Tools for testing programs that read from a store. `import aioshard` does not load them."""

from aioshard.testing.far_store import FarStats, FarStore

__all__ = ["FarStats", "FarStore"]
