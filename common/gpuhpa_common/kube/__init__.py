"""Calls to the Kubernetes API, decoded from raw bytes."""
