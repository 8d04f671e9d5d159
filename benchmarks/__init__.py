"""Measures the product's own processes. docs/performance.md has the method and the results."""
