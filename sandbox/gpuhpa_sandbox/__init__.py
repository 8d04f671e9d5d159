"""Runs gpuhpa on real Kubernetes without a GPU. Not a public API."""
