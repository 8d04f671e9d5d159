"""The newest frame from each node. No history is kept."""

import logging
from typing import Any

from gpuhpa_common.frame import Device, Frame, Holding

log = logging.getLogger(__name__)


class NodeReport:
    """One frame. Most are replaced unread, so the indexes are built on first use."""

    __slots__ = ("_devices", "_holdings", "built_at", "frame", "memo")

    def __init__(self, frame: Frame, built_at: float) -> None:
        self.frame = frame
        # When the frame's ages were true, on the adapter's monotonic clock.
        self.built_at = built_at
        # Results worked out from this frame, which go when it does.
        self.memo: dict[Any, Any] = {}
        self._devices: dict[str, Device] = {}
        self._holdings: dict[tuple[str, str], list[Holding]] = {}

    def device(self, device_id: str) -> Device | None:
        if not self._devices:
            self._devices = {device.id: device for device in self.frame.devices}
        return self._devices.get(device_id)

    def holdings_of(self, namespace: str, pod: str) -> list[Holding]:
        if not self._holdings:
            for holding in self.frame.holdings:
                self._holdings.setdefault((holding.namespace, holding.pod), []).append(holding)
        return self._holdings.get((namespace, pod), [])


class ReadingStore:
    def __init__(self, max_age: float) -> None:
        # Seconds after which a reading is no longer served.
        self.max_age = max_age
        self.reports: dict[str, NodeReport] = {}
        # Why a node is silent, by node name. The key "" stands for every node.
        self.problems: dict[str, str] = {}
        # Device id to nodes, for the devices that more than one node reports.
        self.duplicates: dict[str, set[str]] = {}
        self._device_ids: dict[str, list[str]] = {}
        self._nodes_by_device: dict[str, tuple[str, ...]] = {}

    def put(self, frame: Frame, built_at: float) -> None:
        self.reports[frame.node] = NodeReport(frame, built_at)
        device_ids = [device.id for device in frame.devices]
        if device_ids != self._device_ids.get(frame.node):
            self._index_devices(frame.node, device_ids)

    def forget_older_than(self, built_at: float) -> None:
        for node in [node for node, each in self.reports.items() if each.built_at < built_at]:
            self._index_devices(node, [])
            del self.reports[node], self._device_ids[node]

    def is_fresh(self, report: NodeReport, now: float) -> bool:
        return now - report.built_at <= self.max_age

    def also_reporting(self, device_id: str, node: str, now: float) -> list[NodeReport]:
        """The other nodes that see this GPU. One that fell silent may have lost it to `node`."""
        others = (self.reports[other] for other in sorted(self.duplicates.get(device_id, ())))
        return [each for each in others if each.frame.node != node and self.is_fresh(each, now)]

    def _index_devices(self, node: str, device_ids: list[str]) -> None:
        before, after = set(self._device_ids.get(node, ())), set(device_ids)
        self._device_ids[node] = device_ids
        for device_id in before ^ after:
            nodes = set(self._nodes_by_device.pop(device_id, ())) ^ {node}
            self.duplicates.pop(device_id, None)
            if nodes:
                self._nodes_by_device[device_id] = tuple(nodes)
            if len(nodes) > 1:
                self.duplicates[device_id] = nodes
                if device_id in after:
                    log.warning("%s is reported by several nodes: %s", device_id, sorted(nodes))
