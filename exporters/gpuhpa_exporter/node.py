"""Joins what the GPUs do with who holds them."""

import asyncio
import time
from functools import partial
from pathlib import Path

from gpuhpa_common.catalogue import MEMORY_USED_BYTES, UTILIZATION
from gpuhpa_exporter.attribution.api import ApiUnavailableError, NodeApi
from gpuhpa_exporter.attribution.cgroups import inspect_process
from gpuhpa_exporter.attribution.grants import resolve
from gpuhpa_exporter.attribution.holds import Hold, Ledger
from gpuhpa_exporter.attribution.pod_resources import Kubelet
from gpuhpa_exporter.attribution.split import DeviceLoad, Splitter, obstruct
from gpuhpa_exporter.devices.backend import Gpu, Reading
from gpuhpa_exporter.history import DeviceHistory
from gpuhpa_exporter.poller import until_next_beat
from gpuhpa_exporter.sampler import Sampler

_KUBELET_INTERVAL = 1.0


class Node:
    def __init__(
        self, name: str, sampler: Sampler, kubelet: Kubelet, api: NodeApi, proc_root: Path | None
    ) -> None:
        """With `proc_root`, devices are split by process."""
        self.name = name
        self.sampler = sampler
        self.kubelet = kubelet
        self._api = api
        self._proc_root = proc_root
        self._ledger = Ledger()
        self._splitters: dict[str, Splitter] = {}
        if proc_root:
            api.pods.want()
            sampler.on_reading = partial(self._split, proc_root)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.sampler.run())
            tasks.create_task(self._api.run())
            tasks.create_task(self._follow_kubelet())

    def holds(self) -> list[Hold]:
        """Empty while the kubelet's last answer is too old to trust."""
        return [] if self.kubelet.problem() else list(self._ledger.holds)

    def explain(self, hold: Hold) -> str | None:
        """Why the hold has no figures at all. An unknown ID is often a GPU that cannot be read."""
        if not hold.problem:
            return None
        if problem := self.sampler.problem():
            return problem
        return "; ".join([hold.problem, *self.sampler.reader_problems()])

    def obstacle_to_splitting(self, hold: Hold) -> str:
        if not self._proc_root:
            return "the exporter splits a GPU by process only with NVML and --proc-root"
        return hold.share.obstacle or "its processes have not been sampled yet"

    async def _follow_kubelet(self) -> None:
        try:
            while True:
                await self.kubelet.refresh()
                self._attribute(time.monotonic())
                await asyncio.sleep(until_next_beat(_KUBELET_INTERVAL, offset=0.05))
        finally:
            self.kubelet.close()

    def _attribute(self, now: float) -> None:
        devices = self.sampler.devices
        gpus = {device_id: device.gpu for device_id, device in devices.items()}
        # Without these, the one card that can be read would pass for the node's only one.
        gpus |= {name: Gpu(name) for name in self.sampler.unidentified()}
        self._ledger.update(resolve(self.kubelet.assignments, gpus, self._api), now)
        self._splitters = {key: it for key, it in self._splitters.items() if key in devices}
        for hold in self._ledger.holds:
            if device := devices.get(hold.device_id):
                hold.first_use.search(device.tracks.get(UTILIZATION))

    def _split(self, proc_root: Path, reading: Reading) -> None:
        device_id = reading.gpu.id
        holds = self._ledger.by_device.get(device_id)
        if not (holds and reading.processes):
            return
        try:
            pods = list(self._api.pods.items().values())
        except ApiUnavailableError as error:
            obstruct(holds, str(error))
            return
        if device_id not in self._splitters:
            self._splitters[device_id] = Splitter(partial(inspect_process, proc_root))
        device = self.sampler.devices[device_id]
        load = DeviceLoad(_latest(device, UTILIZATION), _latest(device, MEMORY_USED_BYTES))
        self._splitters[device_id].record(reading.processes, load, holds, pods)
        for hold in holds:
            hold.own_first_use.search(hold.share.tracks.get(UTILIZATION))


def _latest(device: DeviceHistory, series: str) -> float:
    """Only to check the processes' figures against, so unknown may count as nothing."""
    mean = device.tracks[series].mean(1) if series in device.tracks else None
    return mean.value if mean else 0.0
