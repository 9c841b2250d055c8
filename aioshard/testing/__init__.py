"""Tools for testing sources, and programs that read a store. `import aioshard` loads none."""

from aioshard.testing.conformance import SourceReport, check_source
from aioshard.testing.far_store import FarStats, FarStore

__all__ = ["FarStats", "FarStore", "SourceReport", "check_source"]
