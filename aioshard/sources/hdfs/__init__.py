"""HDFS in three ways: `web`, `native` and `command`. What they share is in `base`."""
