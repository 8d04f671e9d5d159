"""One frame as the adapter keeps it."""

from functools import cached_property
from typing import Any

import msgspec

from gpuhpa_common.frame import DeviceInfo, Holding
from gpuhpa_common.wire import unpack_layout


class NodeLayout:
    """Shared by a node's frames until it changes. Some are replaced unread, so indexes are lazy."""

    def __init__(self, packed: bytes) -> None:
        """Raises FrameError."""
        layout = unpack_layout(packed)
        self.packed = packed
        self.devices = layout.devices
        self.devices_problem = layout.devices_problem
        self.holdings_problem = layout.holdings_problem
        self._holdings = layout.holdings
        # Results worked out from this layout, which go when it does.
        self.memo: dict[Any, Any] = {}

    @cached_property
    def positions(self) -> dict[str, int]:
        """Of each device id, in `devices` and in a report's `readings`."""
        return {device.id: position for position, device in enumerate(self.devices)}

    @cached_property
    def by_pod(self) -> dict[tuple[str, str], list[Holding]]:
        index: dict[tuple[str, str], list[Holding]] = {}
        for holding in self._holdings:
            index.setdefault((holding.namespace, holding.pod), []).append(holding)
        return index

    @cached_property
    def by_device(self) -> dict[str, list[Holding]]:
        index: dict[str, list[Holding]] = {}
        for holding in self._holdings:
            index.setdefault(holding.device, []).append(holding)
        return index

    def device(self, device_id: str) -> DeviceInfo | None:
        position = self.positions.get(device_id)
        return None if position is None else self.devices[position]


class NodeReport(msgspec.Struct, gc=False):
    node: str
    # When the frame's ages were true: on the adapter's monotonic clock, and on the node's two.
    built_at: float
    wall_time: float
    monotonic_time: float
    layout: NodeLayout
    readings: tuple[bytes, ...]
    # Results worked out from this frame, which go when it does.
    memo: dict[Any, Any] = {}

    def readings_of(self, device: DeviceInfo) -> bytes:
        return self.readings[self.layout.positions[device.id]]
