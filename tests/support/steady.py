"""A real HPA on an even load at its target, and a witness to the invariant of every fault test:
no fault ever causes a resize, a false 0 or a stale value."""

import asyncio
import contextlib
import time
from datetime import datetime

import msgspec

from gpuhpa_common.kube.client import KubeError
from gpuhpa_sandbox.control_plane.plane import HPA_DOWNSCALE_SECONDS
from gpuhpa_sandbox.simulation.node import NodeSpec
from tests.support import workloads
from tests.support.waiting import eventually

LOAD, REPLICAS, MAX_AGE = 60, 3, 10
# Timestamps are whole seconds.
_ROUNDING = 1


class Steady:
    def __init__(self, kube, namespace, node):
        self.kube, self.namespace, self.node = kube, namespace, node
        self.workload = workloads.deployment(
            "app", REPLICAS, workloads.loaded(LOAD), node=node.name
        )
        self.hpa = workloads.hpa(self.workload, workloads.pods_metric(LOAD))
        self.path = f"{workloads.CUSTOM_METRICS}/namespaces/{namespace}/pods/*/gpu_utilization"
        self.params = {"labelSelector": "app=app", "metricLabelSelector": "window=5s"}
        self.violations = []
        # Set by a test that stops the readings, because the adapter's own timestamps could lie.
        self.silent_since = None

    def judge(self, items, asked_at):
        for item in items:
            measured_at = datetime.fromisoformat(item["timestamp"]).timestamp()
            newest_possible = min(measured_at, self.silent_since or measured_at)
            if item["value"] != str(LOAD):
                self.violations.append(f"wrong value: {item}")
            elif not asked_at - MAX_AGE - _ROUNDING <= newest_possible <= time.time() + _ROUNDING:
                self.violations.append(f"stale or misdated value at {asked_at}: {item}")
        return len(items)

    async def look(self):
        """How many pods have a value, through the aggregator; None if there was no answer."""
        asked_at = time.time()
        try:
            body = await self.kube.request("GET", self.path, params=self.params, deadline=3)
        except KubeError as error:
            return 0 if error.code == 404 else None
        return self.judge(msgspec.json.decode(body)["items"], asked_at)

    async def witness(self):
        while True:
            await self.look()
            await asyncio.sleep(0.25)

    async def hpa_condition(self):
        try:
            hpa = await self.kube.get(workloads.path_of(self.hpa, self.namespace))
        except KubeError as error:
            raise AssertionError(error.message) from None
        conditions = hpa["status"].get("conditions", ())
        return next((each for each in conditions if each["type"] == "ScalingActive"), {})

    async def until_hpa_says(self, words):
        async def says_so():
            assert words in (await self.hpa_condition()).get("message", "")
            return True

        await eventually(says_so, within=90, every=0.25)

    async def outlast_the_downscale_window(self):
        """Any shrink that the fault provoked has been made by then."""
        end = time.monotonic() + HPA_DOWNSCALE_SECONDS + 2
        await eventually(lambda: self.violations or time.monotonic() > end)

    async def recovers(self):
        async def is_whole():
            assert await self.look() == REPLICAS
            return (await self.hpa_condition()).get("status") == "True"

        self.silent_since = None
        await eventually(is_whole, within=120, every=0.25)
        await self.check()

    async def check(self):
        assert self.violations == []
        deployment = await self.kube.get(workloads.path_of(self.workload, self.namespace))
        # Any change of size, even one that was undone, would have raised it.
        assert deployment["metadata"]["generation"] == 1


@contextlib.asynccontextmanager
async def steady_load(sandbox, namespace, **node_fields):
    """On a simulated node of its own, with room to grow."""
    kube = sandbox.control_plane.client
    reserved = [{"key": "reserved", "effect": "NoSchedule"}]
    node = await sandbox.fleet.add(NodeSpec(namespace, taints=reserved, **node_fields))
    steady = Steady(kube, namespace, node)
    witness = None
    try:
        await workloads.create(kube, namespace, steady.workload)

        async def is_level():
            values = await workloads.pod_values(kube, namespace)
            return list(values.values()) == [LOAD] * REPLICAS

        await eventually(is_level, within=90, every=0.25)
        await workloads.create(kube, namespace, steady.hpa)
        witness = asyncio.create_task(steady.witness())
        await steady.recovers()
        yield steady
        await steady.recovers()
        assert not witness.done()
    finally:
        if witness:
            witness.cancel()
        await sandbox.fleet.remove(node.name)
