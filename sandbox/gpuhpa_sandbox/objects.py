"""The parts of Kubernetes objects that the simulation reads."""

from typing import Any

import msgspec

GPU_RESOURCE = "nvidia.com/gpu"


class OwnerReference(msgspec.Struct, rename="camel"):
    api_version: str
    kind: str
    name: str
    uid: str


class Metadata(msgspec.Struct, rename="camel"):
    name: str
    uid: str
    namespace: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: list[OwnerReference] = []
    deletion_timestamp: str | None = None


class Container(msgspec.Struct):
    name: str
    image: str = ""
    resources: dict[str, Any] = {}


class PodSpec(msgspec.Struct, rename="camel"):
    containers: list[Container]
    node_name: str = ""


class PodStatus(msgspec.Struct):
    phase: str = "Pending"


class Pod(msgspec.Struct):
    metadata: Metadata
    spec: PodSpec
    status: PodStatus

    @property
    def path(self) -> str:
        return f"/api/v1/namespaces/{self.metadata.namespace}/pods/{self.metadata.name}"

    @property
    def has_ended(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")
