"""Writers. `chunking` encodes on the caller's thread, and `publisher` uploads on the loop."""
