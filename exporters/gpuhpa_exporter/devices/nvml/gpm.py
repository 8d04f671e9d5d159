"""GPU Performance Monitoring, on Hopper and later: the only utilization that MIG instances have."""

import contextlib
from typing import Any, NamedTuple

import pynvml

from gpuhpa_exporter.devices.nvml.errors import optional
from gpuhpa_exporter.devices.nvml.gauges import Handle

_METRICS = (
    pynvml.NVML_GPM_METRIC_GRAPHICS_UTIL,
    pynvml.NVML_GPM_METRIC_SM_UTIL,
    pynvml.NVML_GPM_METRIC_ANY_TENSOR_UTIL,
)
# The driver refuses two samples that are under 100 ms apart.
_SHORTEST_PERIOD = 0.15


class Activity(NamedTuple):
    """Percentages over the last `period` seconds; None for one that the card lacks."""

    period: float
    graphics: float | None
    sm: float | None
    tensor: float | None


def supports_gpm(card: Handle) -> bool:
    support = optional(pynvml.nvmlGpmQueryDeviceSupport, card)
    return bool(support and support.isSupportedDevice)


class Profiler:
    def __init__(self, card: Handle, gpu_instance: int | None) -> None:
        self._card = card
        self._gpu_instance = gpu_instance
        # The latest sample first.
        self._samples: list[Any] = []
        self._sampled_at: float | None = None

    def measure(self, now: float) -> Activity | None:
        """None the first time, since activity is the difference between two samples."""
        previous_time = self._sampled_at
        if previous_time is not None and now - previous_time < _SHORTEST_PERIOD:
            return None
        self._sampled_at = None
        while len(self._samples) < 2:
            self._samples.append(pynvml.nvmlGpmSampleAlloc())
        self._samples.reverse()
        if self._gpu_instance is None:
            pynvml.nvmlGpmSampleGet(self._card, self._samples[0])
        else:
            pynvml.nvmlGpmMigSampleGet(self._card, self._gpu_instance, self._samples[0])
        self._sampled_at = now
        return None if previous_time is None else Activity(now - previous_time, *self._compare())

    def reset(self) -> None:
        self._sampled_at = None
        while self._samples:
            with contextlib.suppress(pynvml.NVMLError):
                pynvml.nvmlGpmSampleFree(self._samples.pop())

    def _compare(self) -> list[float | None]:
        query = pynvml.c_nvmlGpmMetricsGet_t()
        query.version, query.numMetrics = pynvml.NVML_GPM_METRICS_GET_VERSION, len(_METRICS)
        query.sample2, query.sample1 = self._samples
        results = query.metrics[: len(_METRICS)]
        for result, metric in zip(results, _METRICS, strict=True):
            result.metricId = metric
        pynvml.nvmlGpmMetricsGet(query)
        return [it.value if it.nvmlReturn == pynvml.NVML_SUCCESS else None for it in results]
