"""What each process does on a device."""

from collections import defaultdict
from collections.abc import Callable, Container
from functools import partial
from statistics import fmean
from typing import Any

import pynvml

from gpuhpa_exporter.devices.backend import ProcessUse
from gpuhpa_exporter.devices.nvml.errors import is_fatal, newest_supported, optional
from gpuhpa_exporter.devices.nvml.gauges import Handle

_MAX_PID = 2**22
# A cursor any further back would make the driver average over more than the last interval.
_MAX_CURSOR_LAG = 2_000_000
_CLOCK_SLACK = 1_000_000


class ProcessMeter:
    def __init__(self, interval: float) -> None:
        self._interval = interval
        # Epoch microseconds, like the driver's timestamps.
        self._cursor = 0

    def measure(self, handle: Handle, now: float, wall_time: float) -> ProcessUse:
        # Listed first, so that a process that exits in between is still known.
        compute, graphics, mps = (_listed(handle, kind) for kind in _LISTS)
        memory = None if compute is None else (graphics or {}) | compute
        utilization = self._utilization(handle, int(wall_time * 1e6), memory or ())
        return ProcessUse(now, self._interval, utilization, memory, uses_mps=bool(mps))

    def _utilization(
        self, handle: Handle, wall_micros: int, listed: Container[int]
    ) -> dict[int, float] | None:
        latest = wall_micros + _CLOCK_SLACK
        if not wall_micros - _MAX_CURSOR_LAG <= self._cursor <= latest:
            self._cursor = wall_micros - int(self._interval * 1e6)
        try:
            samples = pynvml.nvmlDeviceGetProcessUtilization(handle, self._cursor)
        except pynvml.NVMLError as error:
            if is_fatal(error):
                raise
            # Both are ways of saying that nothing ran.
            return {} if error.value in (pynvml.NVML_ERROR_NOT_FOUND, pynvml.NVML_SUCCESS) else None
        recent = [
            sample
            for sample in samples
            if 0 < sample.pid <= _MAX_PID and self._cursor < sample.timeStamp <= latest
        ]
        valid = [sample for sample in recent if sample.smUtil <= 100]
        self._cursor = max((sample.timeStamp for sample in valid), default=self._cursor)
        by_pid = defaultdict(list)
        for sample in valid:
            by_pid[sample.pid].append(sample.smUtil)
        if any(sample.pid in listed and sample.pid not in by_pid for sample in recent):
            # A real process has only garbage to show, and leaving it out would make it idle.
            return None
        return {pid: fmean(values) for pid, values in by_pid.items() if any(values)}


_Call = Callable[[Handle], Any]
_LISTS: list[tuple[_Call, _Call]] = [
    (
        pynvml.nvmlDeviceGetComputeRunningProcesses_v3,
        pynvml.nvmlDeviceGetComputeRunningProcesses_v2,
    ),
    (
        pynvml.nvmlDeviceGetGraphicsRunningProcesses_v3,
        pynvml.nvmlDeviceGetGraphicsRunningProcesses_v2,
    ),
    (
        pynvml.nvmlDeviceGetMPSComputeRunningProcesses_v3,
        pynvml.nvmlDeviceGetMPSComputeRunningProcesses_v2,
    ),
]


def _listed(handle: Handle, calls: tuple[_Call, _Call]) -> dict[int, int | None] | None:
    processes = optional(newest_supported, *(partial(call, handle) for call in calls))
    return None if processes is None else {it.pid: it.usedGpuMemory for it in processes}
