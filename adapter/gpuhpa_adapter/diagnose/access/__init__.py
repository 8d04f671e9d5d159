"""Reads a cluster with the user's own rights."""
