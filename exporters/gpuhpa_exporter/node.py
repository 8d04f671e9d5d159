"""Joins what the GPUs do with who holds them."""

import asyncio
import time

from gpuhpa_common.catalogue import UTILIZATION
from gpuhpa_exporter.attribution.device_ids import resolve
from gpuhpa_exporter.attribution.holds import Hold, Ledger
from gpuhpa_exporter.attribution.pod_resources import Kubelet
from gpuhpa_exporter.poller import until_next_beat
from gpuhpa_exporter.sampler import Sampler

_KUBELET_INTERVAL = 1.0


class Node:
    def __init__(self, name: str, sampler: Sampler, kubelet: Kubelet) -> None:
        self.name = name
        self.sampler = sampler
        self.kubelet = kubelet
        self._ledger = Ledger()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.sampler.run())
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
        self._ledger.update(resolve(self.kubelet.assignments, gpus), now)
        for hold in self._ledger.holds:
            if device := devices.get(hold.device_id):
                hold.first_use.search(device.tracks.get(UTILIZATION))
