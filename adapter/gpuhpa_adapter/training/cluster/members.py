"""A job's pods, sorted into workers and companions, and the shapes of those to come."""

from collections import defaultdict
from dataclasses import dataclass

from msgspec.structs import replace

from gpuhpa_adapter.training.cluster.pods import Pod
from gpuhpa_adapter.training.cluster.room import NODE_NAME
from gpuhpa_adapter.training.cluster.shapes import pod_shape
from gpuhpa_adapter.training.cluster.snapshot import Snapshot
from gpuhpa_adapter.training.jobs.gangs import GangKey, gang_named_by
from gpuhpa_adapter.training.jobs.workload import Workload
from gpuhpa_adapter.training.objects import PodSpec, PodTemplate
from gpuhpa_adapter.training.planner.view import PodShape


@dataclass(frozen=True, slots=True)
class Members:
    # Each worker whose pods all have a node, in the reverse of the order in which they would go.
    placed: list[list[Pod]]
    # Its pods that the planner is to find room for, so they are charged to no node or quota.
    unplaced: list[Pod]
    worker: list[PodShape]
    # Those that have no node yet.
    companions: list[PodShape]
    priority: int
    gangs: set[GangKey]

    @property
    def started(self) -> list[list[Pod]]:
        return [pods for pods in self.placed if all(pod.started for pod in pods)]


def find_members(snapshot: Snapshot, workload: Workload) -> Members:
    """Raises ValueError for a template that makes no pod, and for pods that cannot be told."""
    namespace, per_worker = workload.metadata.namespace, len(workload.pods)
    pods = snapshot.select(namespace, workload.pod_selector)
    measured = set(snapshot.select(namespace, workload.selector))
    if not pods and workload.metadata.uid in snapshot.owners_of_gpu_pods:
        # Its workers would all seem to be missing, and the job would be shrunk for it.
        raise ValueError(f"its operator does not label its pods {workload.pod_selector}")
    workers = set(pods) if per_worker > 1 else measured
    placed = _placed_workers(workload, workers, measured)
    others = [pod for pod in pods if pod not in workers]
    settled = {pod for each in placed for pod in each} | {pod for pod in others if pod.node}

    def from_template(template: PodTemplate, labels: dict[str, str]) -> PodShape:
        labels = template.metadata.labels | labels
        return pod_shape(snapshot, namespace, labels, _pinned(template.spec, template), workers)

    # Admission adds defaults, sidecars and tolerations, so a real pod is a better guide.
    newest = max(measured, key=lambda pod: (pod.created, pod.name), default=None)
    spec = newest.spec if newest and newest.spec else replace(workload.pods[0].spec, priority=None)
    if newest and per_worker == 1:
        pinned = _pinned(spec, workload.pods[0])
        worker = [pod_shape(snapshot, namespace, newest.labels, pinned, workers)]
    else:
        labels = {each.key: min(each.values, default="") for each in workload.selector.requirements}
        shapes = {id(template): from_template(template, labels) for template in workload.pods}
        worker = [shapes[id(template)] for template in workload.pods]
    companions = [
        pod_shape(snapshot, namespace, pod.labels, pod.spec)
        for pod in others
        if pod.spec and not pod.node
    ]
    if not others:
        for role in workload.companions:
            companions += [from_template(role.template, {})] * role.replicas
    named = {pod.gang for pod in pods} | {gang_named_by(workload.pods[0].metadata, namespace)}
    return Members(
        placed=placed,
        unplaced=[pod for pod in pods if pod not in settled],
        worker=worker,
        companions=companions,
        priority=snapshot.priority_of(spec, workload.priority_class),
        gangs={key for key in named if key in snapshot.gangs if key}.union(
            snapshot.gangs_by_owner.get(workload.metadata.uid, ())
        ),
    )


def _pinned(spec: PodSpec, template: PodTemplate) -> PodSpec:
    """Only the template tells a nodeName that was asked for from the scheduler's choice."""
    name = template.spec.node_name
    return replace(spec, node_selector=spec.node_selector | {NODE_NAME: name}) if name else spec


def _placed_workers(workload: Workload, pods: set[Pod], measured: set[Pod]) -> list[list[Pod]]:
    per_worker = len(workload.pods)
    workers = defaultdict(list)
    for pod in pods:
        if pod.node:
            text = pod.labels.get(workload.kind.index_label, "")
            index = int(text) if text.isdecimal() else 0
            age = (pod.created, pod.name) if per_worker == 1 else ()
            workers[index, age].append(pod)
    return [
        sorted(members, key=lambda pod: (pod not in measured, pod.name))
        for _, members in sorted(workers.items())
        if len(members) == per_worker
    ]
