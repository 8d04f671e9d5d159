"""Reads one card."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial

import pynvml

from gpuhpa_common.catalogue import UTILIZATION
from gpuhpa_exporter.devices.backend import DeviceError, Gpu, Reading, Sample
from gpuhpa_exporter.devices.nvml import errors
from gpuhpa_exporter.devices.nvml.errors import optional
from gpuhpa_exporter.devices.nvml.gauges import GAUGES, Handle, memory_info
from gpuhpa_exporter.devices.nvml.utilization import Utilization

_GAUGE_INTERVAL = 1.0


class Card:
    """Even a card's identity is read on its own thread, since any call to a sick card may hang."""

    def __init__(self, index: int) -> None:
        self._index = index
        self._lock = threading.Lock()
        self._closed = False
        self._device: _Device | None = None
        self.name = f"GPU {index}"
        self.is_failing = False

    @property
    def interval(self) -> float:
        return self._device.interval if self._device else _GAUGE_INTERVAL

    def read(self) -> Sequence[Reading]:
        with self._lock:
            if self._closed:
                raise DeviceError("NVML is being restarted")
            try:
                self._device = self._device or _Device(self._index)
                readings = [self._device.read(time.monotonic(), time.time())]
            except pynvml.NVMLError as error:
                self._device, self.is_failing = None, True
                raise errors.as_device_error(error) from None
            self.is_failing = False
            return readings

    def close(self) -> None:
        with self._lock:
            self._closed = True


class _Device:
    def __init__(self, index: int) -> None:
        self._handle = handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        memory = optional(memory_info, handle)
        self._gpu = Gpu(
            id=pynvml.nvmlDeviceGetUUID(handle),
            model=optional(pynvml.nvmlDeviceGetName, handle) or "",
            memory_total=memory.total if memory else None,
            index=index,
            minor=optional(pynvml.nvmlDeviceGetMinorNumber, handle),
        )
        self._utilization = Utilization(
            partial(_buffered_utilization, handle),
            lambda: pynvml.nvmlDeviceGetUtilizationRates(handle).gpu,
        )
        self._failures: dict[str, pynvml.NVMLError] = {}
        self._gauges_read_at = -math.inf

    @property
    def interval(self) -> float:
        return _GAUGE_INTERVAL if UTILIZATION in self._failures else self._utilization.interval

    def read(self, now: float, wall_time: float) -> Reading:
        samples = self._try(UTILIZATION, partial(self._utilization.sample, now, wall_time))
        if int(now / _GAUGE_INTERVAL) > self._gauges_read_at:
            self._gauges_read_at = int(now / _GAUGE_INTERVAL)
            for series in GAUGES:
                samples += self._try(series, partial(self._read_gauge, series, now))
            self._raise_if_nothing_works()
        absent = {series: errors.describe(error) for series, error in self._failures.items()}
        return Reading(self._gpu, samples, absent)

    def _read_gauge(self, series: str, now: float) -> list[Sample]:
        return [Sample(series, GAUGES[series](self._handle), now, _GAUGE_INTERVAL)]

    def _try(self, series: str, read: Callable[[], list[Sample]]) -> list[Sample]:
        try:
            samples = read()
        except pynvml.NVMLError as error:
            if errors.is_fatal(error):
                raise
            self._failures[series] = error.with_traceback(None)
            return []
        self._failures.pop(series, None)
        return samples

    def _raise_if_nothing_works(self) -> None:
        if self._failures.keys() >= {UTILIZATION, *GAUGES}:
            raise min(self._failures.values(), key=errors.is_unsupported)


def _buffered_utilization(handle: Handle, since: int) -> list[tuple[int, int]]:
    kind = pynvml.NVML_GPU_UTILIZATION_SAMPLES
    _, samples = optional(pynvml.nvmlDeviceGetSamples, handle, kind, since) or (None, [])
    return [(sample.timeStamp, sample.sampleValue.uiVal) for sample in samples]
