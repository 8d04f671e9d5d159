"""Reads GPUs through NVIDIA's management library."""

from gpuhpa_exporter.devices.nvml.identity import list_gpus
from gpuhpa_exporter.devices.nvml.session import NvmlBackend

__all__ = ["NvmlBackend", "list_gpus"]
