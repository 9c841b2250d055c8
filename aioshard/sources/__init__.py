"""One module or package for each store. A source makes one attempt and classifies the failure."""

from aioshard.sources.registry import Sources

__all__ = ["Sources"]
