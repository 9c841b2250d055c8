"""The half of a reader that runs on the event loop, and fills the channel with blocks."""
