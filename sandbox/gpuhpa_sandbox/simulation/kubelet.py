"""Plays one node's kubelet: gives GPUs to bound pods, and says that they run. Nothing is run."""

from collections.abc import Awaitable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from grpclib.const import Cardinality, Handler
from grpclib.server import Stream

from gpuhpa_adapter.apitypes.quantity import parse_quantity
from gpuhpa_common.kube.client import KubeClient
from gpuhpa_exporter.attribution.pod_resources_api import LIST_METHOD, ListRequest, ListResponse
from gpuhpa_sandbox.objects import Pod

_STRATEGIC_MERGE_PATCH = "application/strategic-merge-patch+json"
_CONDITIONS = ("PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready")


@dataclass
class AdmittedPod:
    pod: Pod
    # By container name.
    devices: dict[str, list[str]]
    started_at: str

    @property
    def gpu_ids(self) -> list[str]:
        return [gpu_id for ids in self.devices.values() for gpu_id in ids]


class Kubelet:
    """A pod's status is written once, so whoever wants it unready or finished can patch it."""

    def __init__(self, client: KubeClient, resource: str, gpu_ids: Sequence[str]) -> None:
        self._client = client
        self._resource = resource
        # Longest free first.
        self._free = list(gpu_ids)
        # By UID.
        self.admitted: dict[str, AdmittedPod] = {}

    def sync(self, pods: Sequence[Pod]) -> Iterator[Awaitable[object]]:
        """Takes all the pods that are bound to the node, and gives the API calls to make."""
        live = {
            pod.metadata.uid: pod
            for pod in pods
            if not pod.has_ended and not pod.metadata.deletion_timestamp
        }
        for uid in self.admitted.keys() - live.keys():
            self._free += self.admitted.pop(uid).gpu_ids
        for pod in pods:
            if pod.metadata.deletion_timestamp:
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.metadata.uid}}
                yield self._client.delete(pod.path, options)
        for uid, pod in live.items():
            admitted = self.admitted.get(uid) or self._admit(pod)
            if admitted is None:
                yield self._report(pod, {"phase": "Failed", "reason": f"OutOf{self._resource}"})
                continue
            admitted.pod = pod
            if pod.status.phase == "Pending":
                yield self._report(pod, _running_status(admitted))

    def _admit(self, pod: Pod) -> AdmittedPod | None:
        wanted = {
            container.name: int(
                parse_quantity(container.resources.get("limits", {}).get(self._resource, "0"))
            )
            for container in pod.spec.containers
        }
        if sum(wanted.values()) > len(self._free):
            return None
        devices = {name: [self._free.pop(0) for _ in range(n)] for name, n in wanted.items()}
        admitted = AdmittedPod(pod, devices, datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"))
        self.admitted[pod.metadata.uid] = admitted
        return admitted

    async def _report(self, pod: Pod, status: dict[str, Any]) -> None:
        # The UID keeps the patch off a later pod of the same name.
        patch = {"metadata": {"uid": pod.metadata.uid}, "status": status}
        await self._client.patch(f"{pod.path}/status", patch, _STRATEGIC_MERGE_PATCH)

    def __mapping__(self) -> dict[str, Handler]:
        """Makes this a grpclib service: PodResources."""
        kind = Cardinality.UNARY_UNARY
        return {LIST_METHOD: Handler(self._list_pod_resources, kind, ListRequest, ListResponse)}

    async def _list_pod_resources(self, stream: Stream[Any, Any]) -> None:
        await stream.recv_message()
        pods = [self._pod_resources(admitted) for admitted in self.admitted.values()]
        await stream.send_message(ListResponse(pod_resources=pods))

    def _pod_resources(self, admitted: AdmittedPod) -> dict[str, Any]:
        containers = [
            {
                "name": name,
                "devices": [{"resource_name": self._resource, "device_ids": [i]} for i in ids],
            }
            for name, ids in admitted.devices.items()
        ]
        metadata = admitted.pod.metadata
        return {"name": metadata.name, "namespace": metadata.namespace, "containers": containers}


def _running_status(admitted: AdmittedPod) -> dict[str, Any]:
    since = admitted.started_at
    return {
        "phase": "Running",
        "startTime": since,
        "conditions": [
            {"type": kind, "status": "True", "lastTransitionTime": since} for kind in _CONDITIONS
        ],
        "containerStatuses": [
            {
                "name": container.name,
                "image": container.image,
                "imageID": "",
                "ready": True,
                "started": True,
                "restartCount": 0,
                "state": {"running": {"startedAt": since}},
            }
            for container in admitted.pod.spec.containers
        ],
    }
