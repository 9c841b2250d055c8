"""Stream records from sharded data sets."""
