"""Concurrency that knows nothing of shards: tasks, threads, signals and scopes."""
