"""Whether the cluster and the namespace's quota could hold the HPA's maximum."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import msgspec

from gpuhpa_adapter.apitypes.resources import UNFINISHED_PODS
from gpuhpa_adapter.diagnose.access.objects import (
    NODES,
    PODS,
    QUOTAS,
    DeniedError,
    Objects,
)
from gpuhpa_adapter.diagnose.findings import Check, Code, blocking, warning
from gpuhpa_adapter.diagnose.wording import count
from gpuhpa_adapter.training.cluster.pods import PodIndex
from gpuhpa_adapter.training.cluster.room import node_room, quota_charges, quota_room
from gpuhpa_adapter.training.cluster.shapes import pod_shape
from gpuhpa_adapter.training.cluster.snapshot import Snapshot
from gpuhpa_adapter.training.footprint import footprint
from gpuhpa_adapter.training.objects import NodeObject, PodObject, PodTemplate, ResourceQuota
from gpuhpa_adapter.training.planner.shares import count_fitting
from gpuhpa_adapter.training.planner.view import Cluster

_MOST_COUNTED = 10_000


class Room:
    """Reads the cluster's nodes and pods once, however many autoscalers are explained."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._cluster: Snapshot | None = None
        self._sees_all_pods = True

    async def check_capacity(
        self, namespace: str, replica: Sequence[PodTemplate], maximum: int
    ) -> Check:
        """`replica` holds one replica's pods."""
        try:
            now = await self._read_cluster()
        except DeniedError as denied:
            return Check("Capacity", denied.message, skipped=True)
        shapes = [pod_shape(now, namespace, pod.metadata.labels, pod.spec) for pod in replica]
        empty = replace(now, pods=PodIndex())
        total = count_fitting(Cluster(node_room(empty), ()), shapes, _MOST_COUNTED)
        detail = f"the nodes can hold {count(total, 'replica')}"
        if self._sees_all_pods:
            free = count_fitting(Cluster(node_room(now), ()), shapes, _MOST_COUNTED)
            detail += f", and have room for {free} more now"
        if total >= min(maximum, _MOST_COUNTED):
            return Check("Capacity", detail)
        finding = warning(
            Code.MAX_BEYOND_CAPACITY,
            f"maxReplicas is {maximum}, but the nodes that these pods may use hold only {total}, "
            "even when empty. Further pods stay Pending.",
            "Lower maxReplicas, unless a cluster autoscaler adds such nodes.",
        )
        return Check("Capacity", detail, [finding])

    async def check_quota(
        self,
        namespace: str,
        replica: Sequence[PodTemplate],
        own_pods: Collection[str],
        *,
        current: int,
        maximum: int,
    ) -> Check:
        try:
            quotas = await self._objects.all(QUOTAS, namespace)
            pods = await self._read_pods(namespace) if quotas else PodIndex()
        except DeniedError as denied:
            return Check("Quota", denied.message, skipped=True)
        by_key = {
            (namespace, q["metadata"]["name"]): msgspec.convert(q, ResourceQuota) for q in quotas
        }
        snapshot = Snapshot(self._objects.client.server_time(), pods, {}, by_key)
        own = {pod for pod in pods.by_namespace.get(namespace, {}).values() if pod.name in own_pods}
        charges = [quota_charges(snapshot, namespace, footprint(pod.spec)) for pod in replica]
        limits = [
            (max(0, free // cost), quota.key, resource)
            for quota in quota_room(snapshot, namespace, own)
            for resource, free in quota.free.items()
            if (cost := sum(each.get(quota.key, {}).get(resource, 0) for each in charges))
        ]
        if not limits:
            return Check("Quota", "none applies")
        allowed, quota_name, resource = min(limits)
        detail = f"{quota_name} allows {count(allowed, 'replica')} ({resource})"
        if allowed >= maximum:
            return Check("Quota", detail)
        finding = (blocking if current > allowed else warning)(
            Code.MAX_BEYOND_QUOTA,
            f"maxReplicas is {maximum}, but the ResourceQuota {detail}. Further pods are refused, "
            "and never show as Pending.",
            "Lower maxReplicas or raise the quota.",
        )
        return Check("Quota", detail, [finding])

    async def _read_cluster(self) -> Snapshot:
        if self._cluster is None:
            nodes = {
                ("", node["metadata"]["name"]): msgspec.convert(node, NodeObject)
                async for node in self._objects.each(NODES)
            }
            try:
                pods = await self._read_pods(None)
            except DeniedError:
                pods, self._sees_all_pods = PodIndex(), False
            self._cluster = Snapshot(self._objects.client.server_time(), pods, nodes)
        return self._cluster

    async def _read_pods(self, namespace: str | None) -> PodIndex:
        index = PodIndex()
        async for source in self._objects.each(PODS, namespace, fields=UNFINISHED_PODS):
            pod = msgspec.convert(source, PodObject)
            index.put((pod.metadata.namespace, pod.metadata.name), pod)
        return index
