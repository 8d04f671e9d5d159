"""GPU work that has no node: Pending pods, and gangs that queue with or without pods."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

from gpuhpa_adapter.training.cluster.pods import Pod
from gpuhpa_adapter.training.cluster.room import quota_charges
from gpuhpa_adapter.training.cluster.shapes import pod_shape
from gpuhpa_adapter.training.cluster.snapshot import Snapshot
from gpuhpa_adapter.training.footprint import Footprint, amounts
from gpuhpa_adapter.training.jobs.gangs import GangKey
from gpuhpa_adapter.training.jobs.kinds import kind_of
from gpuhpa_adapter.training.jobs.workload import MOST_PODS, Workload, read_workload
from gpuhpa_adapter.training.objects import PodGroup, PodSpec
from gpuhpa_adapter.training.planner.view import Placement, PodShape, Toleration, Waiting, gpus_in

_QUEUED = ("", "Pending", "Inqueue", "PreScheduling", "Scheduling")


def waiting_work(
    snapshot: Snapshot, governed_pods: Collection[Pod], governed_gangs: Collection[GangKey]
) -> list[Waiting]:
    """Oldest first. What belongs to the jobs being planned is left out."""
    loose: list[Pod] = []
    by_gang = defaultdict[GangKey | None, list[Pod]](list)
    for pod in sorted(snapshot.pods.unplaced, key=lambda pod: (pod.created, pod.uid)):
        # Whoever gated a pod decides when it runs.
        if pod not in governed_pods and pod.spec and not pod.spec.scheduling_gates:
            (by_gang[pod.gang] if pod.gang in snapshot.gangs else loose).append(pod)
    dated = []
    for key, gang in snapshot.gangs.items():
        members = snapshot.pods.by_gang.get(key, ())
        missing = max(0, gang.spec.min_member - sum(bool(pod.node) for pod in members))
        name = _name("PodGroup", *key[1:], gang.metadata.uid)
        created = gang.metadata.creation_timestamp or ""
        if pods := by_gang[key][:missing]:
            dated.append((created, _pending(snapshot, name, pods, gang)))
        elif not members and key not in governed_gangs and gang.status.phase in _QUEUED:
            with contextlib.suppress(ValueError):
                dated.append((created, _queued(snapshot, name, gang)))
        loose += by_gang[key][missing:]
    for pod in loose:
        if pod.footprint.gpus:
            name = _name("Pod", pod.namespace, pod.name, pod.uid)
            gang_of_pod = snapshot.gangs.get(pod.gang) if pod.gang else None
            dated.append((pod.created, _pending(snapshot, name, [pod], gang_of_pod)))
    dated.sort(key=lambda each: (each[0], each[1].key))
    return [work for _, work in dated if any(gpus_in(pod.requests) for pod in work.pods)]


def _name(kind: str, namespace: str, name: str, uid: str) -> str:
    """Messages show the part before the '#'."""
    return f"{kind} {namespace}/{name}#{uid}"


def _pending(snapshot: Snapshot, name: str, pods: list[Pod], gang: PodGroup | None) -> Waiting:
    shapes: list[PodShape] = []
    priorities = []
    # The largest first, as small pods fit in what those leave.
    for pod in sorted(pods, key=lambda pod: -pod.footprint.gpus):
        spec = pod.spec or PodSpec()
        # A pod that exists has been charged to its quotas.
        shape = replace(pod_shape(snapshot, pod.namespace, pod.labels, spec), charges={})
        shapes.append(shapes[-1] if shapes and shapes[-1] == shape else shape)
        priorities.append(snapshot.priority_of(spec, gang.spec.priority_class_name if gang else ""))
    return Waiting(name, max(priorities), shapes)


def _queued(snapshot: Snapshot, name: str, gang: PodGroup) -> Waiting:
    """A gang with no pods yet. Its job tells what they will be; failing that, its minResources."""
    spec, namespace = gang.spec, gang.metadata.namespace
    members = min(max(spec.min_member, 1), MOST_PODS)
    workload = next(_owners(snapshot, gang), None)
    if workload is None:
        priority = snapshot.priority_of(PodSpec(), spec.priority_class_name)
        return Waiting(name, priority, _split_evenly(snapshot, gang, members))
    shapes: list[PodShape] = []
    at_rest = workload.suspended or workload.finished
    for role in () if at_rest else (*workload.companions, workload.worker):
        shape = pod_shape(snapshot, namespace, role.template.metadata.labels, role.template.spec)
        shapes += [shape] * min(role.replicas, members - len(shapes))
    job_class = spec.priority_class_name or workload.priority_class
    priority = snapshot.priority_of_template(workload.pods[0].spec, job_class)
    return Waiting(name, priority, shapes[::-1])


def _owners(snapshot: Snapshot, gang: PodGroup) -> Iterator[Workload]:
    for owner in gang.metadata.owner_references:
        if kind := kind_of(owner):
            job = snapshot.jobs.get(kind, {}).get((gang.metadata.namespace, owner.name))
            if job and job.metadata.uid == owner.uid:
                yield read_workload(kind, job)


def _split_evenly(snapshot: Snapshot, gang: PodGroup, members: int) -> list[PodShape]:
    # Volcano lists each resource under its quota names too.
    quota_names = ("requests.", "limits.", "count/", "pods")
    listed = amounts(gang.spec.min_resources).items()
    total = {name: amount for name, amount in listed if not name.startswith(quota_names)}
    gpus = gpus_in(total)
    if gpus <= 0:
        return []
    # Members that do not divide the GPUs are taken for launchers.
    count = next(count for count in range(members, 0, -1) if gpus % count == 0)
    requests = {name: amount // count for name, amount in total.items()} | {"pods": 1}
    # Its tolerations are unknown, so it is taken to have those that GPU nodes call for.
    taints = {taint.key for node in snapshot.nodes.values() for taint in node.spec.taints}
    tolerations = tuple(
        Toleration(key, "Exists")
        for key in sorted(taints)
        if not key.startswith("node.kubernetes.io/")
    )
    size = Footprint(
        tuple(requests.items()), (), gpus // count, gang.spec.priority_class_name, False
    )
    charges = quota_charges(snapshot, gang.metadata.namespace, size)
    return [PodShape(requests, Placement(tolerations=tolerations), charges)] * count
