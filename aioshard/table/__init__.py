"""Tables: rows by number, from one shard or many."""
