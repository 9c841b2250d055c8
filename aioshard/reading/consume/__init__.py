"""The half of a reader that runs in the user's calls, and turns blocks into records and batches."""
