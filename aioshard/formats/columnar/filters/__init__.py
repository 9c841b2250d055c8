"""`filters=`: parsing it, evaluating it with pyarrow, and ruling out rows before reading them."""
