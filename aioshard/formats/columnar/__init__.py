"""Formats that are read by column. Only `base` and `formats` work without the `columnar` extra."""
