"""Writers. `dealing` encodes on the caller's side; `sink` compresses, uploads and publishes."""
