"""Offset files and row selections. Only `sidecars` and `loading` do I/O."""
