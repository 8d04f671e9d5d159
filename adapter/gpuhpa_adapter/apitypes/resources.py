"""Resource types, and how a request's path names them."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class ResourceType:
    api_version: str
    kind: str
    plural: str
    namespaced: bool = True

    @property
    def group(self) -> str:
        return group_of(self.api_version)

    @property
    def qualified_name(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural

    @property
    def path(self) -> str:
        """Of the collection across all namespaces."""
        return f"{version_path(self.api_version)}/{self.plural}"

    def spellings(self) -> list[str]:
        """The HPA writes `plural.group`; people also write the singular and leave out the group."""
        bare = [self.plural, self.kind.lower()]
        return [f"{name}.{self.group}" for name in bare if self.group] + bare


def group_of(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def version_path(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"


PODS = ResourceType("v1", "Pod", "pods")
NODES = ResourceType("v1", "Node", "nodes", namespaced=False)
NAMESPACES = ResourceType("v1", "Namespace", "namespaces", namespaced=False)

# A field selector.
UNFINISHED_PODS = "status.phase!=Succeeded,status.phase!=Failed"

BUILT_IN_OWNERS = (
    ResourceType("apps/v1", "Deployment", "deployments"),
    ResourceType("apps/v1", "ReplicaSet", "replicasets"),
    ResourceType("apps/v1", "StatefulSet", "statefulsets"),
    ResourceType("apps/v1", "DaemonSet", "daemonsets"),
    ResourceType("batch/v1", "Job", "jobs"),
    ResourceType("batch/v1", "CronJob", "cronjobs"),
    ResourceType("v1", "ReplicationController", "replicationcontrollers"),
)
