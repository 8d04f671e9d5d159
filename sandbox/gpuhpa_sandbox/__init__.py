"""A real control plane with simulated nodes and GPUs. Not a public API."""
