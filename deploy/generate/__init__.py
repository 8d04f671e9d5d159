"""Writes the files that are derived from others. `make generate` runs it."""
