"""NVML's readings of the moment, each by the newest call that the driver has."""

from collections.abc import Callable
from typing import Any

import pynvml

from gpuhpa_common.catalogue import MEMORY_USED_BYTES, POWER_WATTS, TEMPERATURE_CELSIUS
from gpuhpa_exporter.devices.nvml.errors import newest_supported

Handle = Any


def memory_info(handle: Handle) -> Any:
    # The older call counts the driver's own reservation as used.
    info = newest_supported(
        lambda: pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2),
        lambda: pynvml.nvmlDeviceGetMemoryInfo(handle),
    )
    if not info.total:  # A GPU that has no memory of its own may succeed with zeros.
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
    return info


def _temperature(handle: Handle) -> Any:
    return newest_supported(
        lambda: pynvml.nvmlDeviceGetTemperatureV(handle, pynvml.NVML_TEMPERATURE_GPU),
        lambda: pynvml.nvmlDeviceGetTemperature(handle, pynvml.NVML_TEMPERATURE_GPU),
    )


GAUGES: dict[str, Callable[[Handle], float]] = {
    MEMORY_USED_BYTES: lambda handle: memory_info(handle).used,
    POWER_WATTS: lambda handle: pynvml.nvmlDeviceGetPowerUsage(handle) / 1000,
    TEMPERATURE_CELSIUS: _temperature,
}


def throttle_mask(handle: Handle) -> Any:
    return newest_supported(
        lambda: pynvml.nvmlDeviceGetCurrentClocksEventReasons(handle),
        lambda: pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle),
    )
