"""Every pod that has not finished, slimmed, with running totals so that a pass need not add up."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from gpuhpa_adapter.training.footprint import Footprint, footprint
from gpuhpa_adapter.training.jobs.gangs import GangKey, gang_named_by
from gpuhpa_adapter.training.objects import PodObject, PodSpec
from gpuhpa_common.kube.watch import Key


@dataclass(frozen=True, slots=True, eq=False)
class Pod:
    namespace: str
    name: str
    uid: str
    created: str
    labels: dict[str, str]
    # The UID of its first owner.
    owner: str
    footprint: Footprint
    # Where it is, or where the scheduler is evicting pods for it. Empty while it waits.
    node: str
    started: bool
    # For a terminating pod, when its grace period ends.
    gone_by: float | None
    gang: GangKey | None
    # Kept only where it may matter: for GPU pods and for those that wait.
    spec: PodSpec | None


class PodIndex:
    """A sink for a watch on pods. `on_change` is called for GPU pods only."""

    def __init__(self, on_change: Callable[[], object] = lambda: None) -> None:
        self._on_change = on_change
        self.by_namespace: dict[str, dict[str, Pod]] = {}
        self.used_on: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.unplaced: set[Pod] = set()
        self.terminating: set[Pod] = set()
        self.by_gang: dict[GangKey, set[Pod]] = {}

    def put(self, key: Key, source: PodObject) -> None:
        self.remove(key)
        if source.status.phase in ("Succeeded", "Failed"):
            return
        pod = _slim(source)
        self.by_namespace.setdefault(pod.namespace, {})[pod.name] = pod
        if pod.gone_by is not None:
            self.terminating.add(pod)
        elif not pod.node:
            self.unplaced.add(pod)
        if pod.gang:
            self.by_gang.setdefault(pod.gang, set()).add(pod)
        self._account(pod, 1)

    def remove(self, key: Key) -> None:
        namespace, name = key
        pod = self.by_namespace.get(namespace, {}).pop(name, None)
        if pod is None:
            return
        if not self.by_namespace[namespace]:
            del self.by_namespace[namespace]
        self.terminating.discard(pod)
        self.unplaced.discard(pod)
        if pod.gang:
            self.by_gang[pod.gang].remove(pod)
            if not self.by_gang[pod.gang]:
                del self.by_gang[pod.gang]
        self._account(pod, -1)

    def keys(self) -> list[Key]:
        return [(space, name) for space, pods in self.by_namespace.items() for name in pods]

    def _account(self, pod: Pod, sign: int) -> None:
        if pod.node:
            used = self.used_on[pod.node]
            for name, amount in pod.footprint.requests:
                used[name] += sign * amount
            if not used["pods"]:
                del self.used_on[pod.node]
        if pod.footprint.gpus:
            self._on_change()


def _slim(pod: PodObject) -> Pod:
    metadata, size = pod.metadata, footprint(pod.spec)
    node = pod.spec.node_name or pod.status.nominated_node_name
    deadline = metadata.deletion_timestamp
    return Pod(
        namespace=metadata.namespace,
        name=metadata.name,
        uid=metadata.uid,
        created=metadata.creation_timestamp or "",
        labels=metadata.labels,
        owner=sys.intern(next((each.uid for each in metadata.owner_references), "")),
        footprint=size,
        node=node,
        started=pod.status.phase != "Pending",
        gone_by=datetime.fromisoformat(deadline).timestamp() if deadline else None,
        gang=gang_named_by(metadata, metadata.namespace),
        spec=pod.spec if size.gpus or not node else None,
    )
