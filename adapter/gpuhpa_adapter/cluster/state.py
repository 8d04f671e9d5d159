"""What the adapter knows of the cluster. No I/O: `watches` fills it."""

from collections.abc import Callable

from gpuhpa_adapter.apitypes.resources import (
    BUILT_IN_OWNERS,
    NAMESPACES,
    NODES,
    PODS,
    ResourceType,
)
from gpuhpa_adapter.apitypes.selectors import Selector
from gpuhpa_adapter.cluster.labelled import LabelledIndex
from gpuhpa_adapter.cluster.objects import Owner, Pod
from gpuhpa_adapter.cluster.ownership import Ownership


class ClusterState:
    def __init__(self) -> None:
        self.pods: LabelledIndex[Pod] = LabelledIndex()
        self.ownership = Ownership()
        self._owners: dict[ResourceType, LabelledIndex[Owner]] = {}
        self._by_spelling: dict[str, ResourceType] = {}
        # Whether the cache holds all objects of a type. If not, they are known only by reference.
        self.is_complete: Callable[[ResourceType], bool] = lambda _: True
        for resource in (PODS, NODES, NAMESPACES, *BUILT_IN_OWNERS):
            self.register(resource)

    def register(self, resource: ResourceType) -> None:
        self._owners[resource] = LabelledIndex()
        for spelling in resource.spellings():
            self._by_spelling.setdefault(spelling, resource)

    def resource_named(self, spelling: str) -> ResourceType | None:
        return self._by_spelling.get(spelling.lower())

    def owners(self, resource: ResourceType) -> LabelledIndex[Owner]:
        return self._owners[resource]

    def has_node(self, name: str) -> bool:
        return self._owners[NODES].get("", name) is not None

    def set_pod(self, namespace: str, name: str, pod: Pod | None) -> None:
        if previous := self.pods.get(namespace, name):
            self.pods.discard(previous)
            self.ownership.unlink(previous)
        if pod:
            self.pods.add(pod)
            self.ownership.link(pod)

    def set_owner(
        self, resource: ResourceType, namespace: str, name: str, owner: Owner | None
    ) -> None:
        index = self._owners[resource]
        if previous := index.get(namespace, name):
            index.discard(previous)
            self.ownership.unlink(previous)
        if owner:
            index.add(owner)
            self.ownership.link(owner)

    def pods_of(self, resource: ResourceType, namespace: str, name: str) -> list[Pod] | None:
        """The pods in a namespace or under an owner; None if there is no such object."""
        known = self._owners[resource].get(namespace, name)
        if resource is NAMESPACES:
            return self.pods.select(name, Selector()) or ([] if known else None)
        if self.is_complete(resource):
            return self.ownership.pods_under([known.uid], namespace) if known else None
        uids = self.ownership.referenced_uids(resource, namespace, name)
        return self.ownership.pods_under(uids, namespace)
