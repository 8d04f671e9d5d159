"""XID errors: the driver's reports of faults in a GPU or in a program that runs on it."""

import contextlib

import pynvml

from gpuhpa_exporter.devices.nvml.errors import optional
from gpuhpa_exporter.devices.nvml.gauges import Handle

_MOST_AT_ONCE = 64


class XidListener:
    def __init__(self, card: Handle) -> None:
        self._events = optional(pynvml.nvmlEventSetCreate)
        if self._events:
            with contextlib.suppress(pynvml.NVMLError):
                kind = pynvml.nvmlEventTypeXidCriticalError
                pynvml.nvmlDeviceRegisterEvents(card, kind, self._events)

    def take(self) -> list[int]:
        xids: list[int] = []
        # TIMEOUT is how the driver says that there are no more.
        with contextlib.suppress(pynvml.NVMLError):
            while self._events and len(xids) < _MOST_AT_ONCE:
                xids.append(pynvml.nvmlEventSetWait_v2(self._events, 0).eventData)
        return xids

    def close(self) -> None:
        if self._events:
            with contextlib.suppress(pynvml.NVMLError):
                pynvml.nvmlEventSetFree(self._events)
        self._events = None
