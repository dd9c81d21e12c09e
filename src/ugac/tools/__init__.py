"""The demo with its phantoms, and `inspect`."""
