"""Serves GPU load to the HorizontalPodAutoscaler. Not a public API."""
