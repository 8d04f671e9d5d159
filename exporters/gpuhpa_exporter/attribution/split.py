"""Divides a device's utilization and memory among its holders, by their processes."""

import enum
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from gpuhpa_common.catalogue import MEMORY_USED_BYTES, UTILIZATION, is_plausible
from gpuhpa_exporter.attribution.api_objects import Pod
from gpuhpa_exporter.attribution.cgroups import HostProcess
from gpuhpa_exporter.attribution.holds import Hold
from gpuhpa_exporter.devices.backend import ProcessUse

# A process's last samples come after it has gone.
_REMEMBER_SECONDS = 5.0
# Below these, a device with no process to show for it is taken to be unused.
_BUSY_PERCENT = 10.0
_UNUSED_BYTES = 2 * 2**30

_MPS = "the driver charges all work under MPS to the MPS server"
_NO_UTILIZATION = "the driver gives no per-process utilization for this device"
_NO_MEMORY = "the driver gives no per-process memory for this device"
_UNTRACED = (
    "the GPU is used by processes that cannot be traced to its pods, "
    "as happens outside the host's own PID namespace"
)


class Outsider(enum.Enum):
    # Positively something else: a process of the host, or of a pod that does not hold the device.
    STRANGER = enum.auto()
    UNKNOWN = enum.auto()


class DeviceLoad(NamedTuple):
    """The whole device's figures for the same second."""

    utilization: float
    memory_used: float


class Splitter:
    """For one device."""

    def __init__(self, inspect: Callable[[int], HostProcess | None]) -> None:
        self._inspect = inspect
        # By PID: the process, and when the driver last listed it.
        self._listed: dict[int, tuple[HostProcess | None, float]] = {}
        self._was_active = False

    def record(
        self, use: ProcessUse, load: DeviceLoad, holds: Sequence[Hold], pods: Sequence[Pod]
    ) -> None:
        processes = self._processes(use)
        if use.uses_mps or any(process and process.is_mps_server for process in processes.values()):
            obstruct(holds, _MPS)
            return
        owners = {pid: _owner(process, holds, pods) for pid, process in processes.items()}
        if use.memory is None or not any(isinstance(owner, Hold) for owner in owners.values()):
            # PIDs of another namespace name unrelated processes here. Only finding a holder among
            # them shows that they mean what they say.
            owners = {pid: owner for pid, owner in owners.items() if isinstance(owner, Hold)}
        self._split_memory(use, load, holds, owners)
        self._split_utilization(use, load, holds, owners)

    def _processes(self, use: ProcessUse) -> dict[int, HostProcess | None]:
        """A PID that is active but not listed is left out: some drivers mix two namespaces."""
        for pid in (use.utilization or {}) if use.memory is None else use.memory:
            process, _ = self._listed.get(pid, (None, 0))
            self._listed[pid] = (process or self._inspect(pid), use.time)
        self._listed = {
            pid: it for pid, it in self._listed.items() if use.time - it[1] <= _REMEMBER_SECONDS
        }
        return {pid: process for pid, (process, _) in self._listed.items()}

    def _split_utilization(
        self,
        use: ProcessUse,
        load: DeviceLoad,
        holds: Sequence[Hold],
        owners: Mapping[int, Hold | Outsider],
    ) -> None:
        active = use.utilization
        if active is None:
            obstruct(holds, _NO_UTILIZATION)
            return
        untraced = sum(value for pid, value in active.items() if _is_unknown(owners.get(pid)))
        was_active, self._was_active = self._was_active, bool(active)
        if not active and load.utilization >= _BUSY_PERCENT:
            if was_active:  # The device's figure lags, or the driver's next sample is not in yet.
                return
            untraced = load.utilization
        if untraced:
            obstruct(holds, _UNTRACED)
        for hold in holds:
            total = sum(value for pid, value in active.items() if owners.get(pid) is hold)
            hold.share.tracks[UTILIZATION].add(min(total, 100), use.time, use.period)
            hold.share.untraced.add(untraced, use.time, use.period)

    def _split_memory(
        self,
        use: ProcessUse,
        load: DeviceLoad,
        holds: Sequence[Hold],
        owners: Mapping[int, Hold | Outsider],
    ) -> None:
        memory = use.memory
        if memory is None:
            obstruct(holds, _NO_MEMORY)
        elif any(_is_unknown(owners.get(pid)) for pid in memory) or (
            not memory and (load.memory_used > _UNUSED_BYTES or load.utilization >= _BUSY_PERCENT)
        ):
            obstruct(holds, _UNTRACED)
        else:
            for hold in holds:
                parts = [used for pid, used in memory.items() if owners[pid] is hold]
                total = sum(filter(None, parts))
                if None in parts or not is_plausible(MEMORY_USED_BYTES, total):
                    obstruct([hold], _NO_MEMORY)
                else:
                    hold.share.tracks[MEMORY_USED_BYTES].add(total, use.time, use.period)


def obstruct(holds: Sequence[Hold], obstacle: str) -> None:
    for hold in holds:
        hold.share.obstacle = obstacle


def _is_unknown(owner: Hold | Outsider | None) -> bool:
    return owner is None or owner is Outsider.UNKNOWN


def _owner(
    process: HostProcess | None, holds: Sequence[Hold], pods: Sequence[Pod]
) -> Hold | Outsider:
    if process is None:
        return Outsider.UNKNOWN
    if not any(process.cgroup):
        return Outsider.STRANGER
    for pod in pods:
        if pod.contains(process.cgroup):
            name = (pod.metadata.namespace, pod.metadata.name)
            return next((it for it in holds if (it.namespace, it.pod) == name), Outsider.STRANGER)
    return Outsider.UNKNOWN
