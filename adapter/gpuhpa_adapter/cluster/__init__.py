"""Slim caches of pods and their owners."""
