"""The fields of Kubernetes objects that the JobScaler reads, as the API writes them."""

from typing import Any

import msgspec

# A template in a custom resource may hold a bare number where a pod would hold a string.
Quantities = dict[str, str | int | float]


class Wire(msgspec.Struct, rename="camel", frozen=True):
    pass


class Reference(Wire, frozen=True):
    kind: str
    name: str
    api_version: str = ""
    uid: str = ""


class Metadata(Wire, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[Reference, ...] = ()

    def is_owned_by(self, uid: str) -> bool:
        return any(owner.uid == uid for owner in self.owner_references)


class Object(Wire, frozen=True):
    metadata: Metadata = Metadata()


class ResourceRequirements(Wire, frozen=True):
    requests: Quantities = {}
    limits: Quantities = {}


class Container(Wire, frozen=True):
    resources: ResourceRequirements = ResourceRequirements()
    restart_policy: str = ""


class PodSpec(Wire, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: ResourceRequirements = ResourceRequirements()
    overhead: Quantities = {}
    resource_claims: tuple[Wire, ...] = ()
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: dict[str, Any] | None = None
    tolerations: tuple[dict[str, Any], ...] = ()
    scheduling_gates: tuple[Wire, ...] = ()
    priority: int | None = None
    priority_class_name: str = ""
    restart_policy: str = ""
    active_deadline_seconds: int | None = None


class PodTemplate(Object, frozen=True):
    spec: PodSpec = PodSpec()


class PodStatus(Wire, frozen=True):
    phase: str = "Pending"
    nominated_node_name: str = ""


class PodObject(PodTemplate, frozen=True):
    status: PodStatus = PodStatus()


class TaintObject(Wire, frozen=True):
    key: str
    effect: str
    value: str = ""


class NodeSpec(Wire, frozen=True):
    unschedulable: bool = False
    taints: tuple[TaintObject, ...] = ()


class NodeStatus(Wire, frozen=True):
    allocatable: Quantities = {}


class NodeObject(Object, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class QuotaSpec(Wire, frozen=True):
    hard: Quantities = {}
    scopes: tuple[str, ...] = ()
    scope_selector: dict[str, Any] = {}


class ResourceQuota(Object, frozen=True):
    spec: QuotaSpec = QuotaSpec()


class PriorityClass(Object, frozen=True):
    value: int = 0
    global_default: bool = False


class PodGroupSpec(Wire, frozen=True):
    min_member: int = 0
    min_task_member: dict[str, int] = {}
    min_resources: Quantities = {}
    priority_class_name: str = ""


class PodGroupStatus(Wire, frozen=True):
    phase: str = ""


class PodGroup(Object, frozen=True):
    """Volcano's or scheduler-plugins'."""

    spec: PodGroupSpec = PodGroupSpec()
    status: PodGroupStatus = PodGroupStatus()


class Autoscaler(Object, frozen=True):
    spec: dict[str, Any] = {}


class JobObject(Object, frozen=True):
    """Of any kind. Most Deployments are never scaled by us, so the content stays undecoded."""

    spec: msgspec.Raw = msgspec.Raw(b"{}")
    status: msgspec.Raw = msgspec.Raw(b"{}")
