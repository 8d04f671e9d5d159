"""Reads the GPUs of one node and says whose they are. Not a public API."""
