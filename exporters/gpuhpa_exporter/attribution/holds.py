"""Which pod holds which device, since when, and with whom."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import combinations

from gpuhpa_common.windows import Track
from gpuhpa_exporter.attribution.grants import Grant
from gpuhpa_exporter.attribution.pod_resources import PluginDevice
from gpuhpa_exporter.attribution.shares import Share


@dataclass
class FirstUse:
    """Finds when utilization first rose above zero, without searching the same samples twice."""

    searched_until: float
    time: float | None = None

    def search(self, utilization: Track | None) -> None:
        if self.time is None and utilization:
            self.time = utilization.first_above_zero(self.searched_until)
            self.searched_until = max(self.searched_until, utilization.newest)


@dataclass(eq=False)
class Hold:
    namespace: str
    pod: str
    device_id: str
    # When the exporter first saw it, which is never before the pod got the device.
    since: float
    # Of the device by anyone, and by this pod's own processes.
    first_use: FirstUse
    own_first_use: FirstUse
    share: Share = field(default_factory=Share)
    containers: list[str] = field(default_factory=list)
    plugin_devices: frozenset[PluginDevice] = frozenset()
    problem: str | None = None
    shared: bool = False
    last_shared: float = -math.inf
    # Another pod is listed with the very same ID, and this one is not the later of the two.
    # Before Kubernetes 1.34 the kubelet lists finished pods, so this one may be finished.
    in_doubt: bool = False


class Ledger:
    def __init__(self) -> None:
        self._holds: dict[tuple[str, str, str], Hold] = {}
        self.by_device: dict[str, list[Hold]] = {}

    @property
    def holds(self) -> Iterable[Hold]:
        return self._holds.values()

    def update(self, grants: Iterable[Grant], now: float) -> None:
        grouped = defaultdict(list)
        for grant in grants:
            grouped[grant.assignment.namespace, grant.assignment.pod, grant.device_id].append(grant)
        self._holds = {
            key: self._holds.get(key) or Hold(*key, now, FirstUse(now), FirstUse(now))
            for key in sorted(grouped)
        }
        self.by_device = {}
        for key, hold in self._holds.items():
            assignments = [grant.assignment for grant in grouped[key]]
            hold.containers = sorted({assignment.container for assignment in assignments})
            hold.plugin_devices = frozenset(
                each.device for each in assignments if isinstance(each.device, PluginDevice)
            )
            hold.problem = grouped[key][0].problem
            self.by_device.setdefault(hold.device_id, []).append(hold)
        for holds in self.by_device.values():
            _compare(holds, now)


def _compare(holds: list[Hold], now: float) -> None:
    """Works out which of one device's holders share it and which merely follow one another."""
    for hold in holds:
        if hold.shared:
            # The other pod may have left only just now.
            hold.last_shared = now
        hold.shared = hold.in_doubt = False
    for one, other in combinations(holds, 2):
        if one.plugin_devices.isdisjoint(other.plugin_devices):
            one.shared = other.shared = True
            one.last_shared = other.last_shared = now
        else:
            one.in_doubt |= one.since <= other.since
            other.in_doubt |= other.since <= one.since
