"""How much is free on each node and in each ResourceQuota."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from gpuhpa_adapter.apitypes.selectors import Operator, Requirement
from gpuhpa_adapter.training.cluster.pods import Pod
from gpuhpa_adapter.training.cluster.snapshot import Snapshot
from gpuhpa_adapter.training.footprint import Footprint, amounts
from gpuhpa_adapter.training.objects import NodeObject, ResourceQuota
from gpuhpa_adapter.training.planner.view import Node, Quota, Resources, Taint

# No label can have this key and mean something else, so it stands for the node's name.
NODE_NAME = "metadata.name"
# A pod that is still there this long after its grace period is stuck, not leaving.
_OVERDUE_SECONDS = 60


def node_room(snapshot: Snapshot, uncounted: Collection[Pod] = ()) -> list[Node]:
    """`uncounted` are pods that the planner will place itself."""
    leaving = _by_node(pod for pod in snapshot.pods.terminating if _is_leaving(pod, snapshot))
    refunds = _by_node(uncounted)
    nodes = []
    for (_, name), node in sorted(snapshot.nodes.items()):
        free = amounts(node.status.allocatable)
        free.subtract(snapshot.pods.used_on.get(name))
        free.update(leaving.get(name))
        free.update(refunds.get(name))
        labels = {**node.metadata.labels, NODE_NAME: name}
        nodes.append(Node(name, free, leaving.get(name, {}), labels, _barring_taints(node)))
    return nodes


def quota_room(snapshot: Snapshot, namespace: str, uncounted: Collection[Pod] = ()) -> list[Quota]:
    """Counted from the pods, as a quota's own status is out of step with them at each resize."""
    quotas = snapshot.quotas_by_namespace.get(namespace)
    if not quotas:
        return []
    pods = Counter(
        (pod.footprint, _is_leaving(pod, snapshot))
        for pod in snapshot.pods.by_namespace.get(namespace, {}).values()
        if pod not in uncounted
    )
    rooms = []
    for quota in quotas:
        free, leaving = amounts(quota.spec.hard), Counter[str]()
        for (size, is_leaving), count in pods.items():
            for name, amount in _cost(quota, size).items():
                if is_leaving:
                    leaving[name] += amount * count
                else:
                    free[name] -= amount * count
        rooms.append(Quota(_key(quota), free, leaving))
    return rooms


def quota_charges(snapshot: Snapshot, namespace: str, size: Footprint) -> dict[str, Resources]:
    quotas = snapshot.quotas_by_namespace.get(namespace, ())
    return {_key(quota): cost for quota in quotas if (cost := _cost(quota, size))}


def _key(quota: ResourceQuota) -> str:
    return f"{quota.metadata.namespace}/{quota.metadata.name}"


def _is_leaving(pod: Pod, snapshot: Snapshot) -> bool:
    return pod.gone_by is not None and snapshot.now < pod.gone_by + _OVERDUE_SECONDS


def _by_node(pods: Iterable[Pod]) -> dict[str, Counter[str]]:
    totals = defaultdict[str, Counter[str]](Counter)
    for pod in pods:
        totals[pod.node].update(dict(pod.footprint.requests))
    return dict(totals)


def _barring_taints(node: NodeObject) -> tuple[Taint, ...]:
    taints = [Taint(each.key, each.value, each.effect) for each in node.spec.taints]
    if node.spec.unschedulable:
        taints.append(Taint("node.kubernetes.io/unschedulable"))
    return tuple(taint for taint in taints if taint.effect != "PreferNoSchedule")


def _cost(quota: ResourceQuota, size: Footprint) -> dict[str, int]:
    if not _covers(quota, size):
        return {}
    usage = {"count/pods": 1}
    for name, amount in size.requests:
        usage[f"requests.{name}"] = amount
        # An extended resource is limited only under its `requests.` name.
        if "/" not in name:
            usage[name] = amount
    usage.update((f"limits.{name}", amount) for name, amount in size.limits if "/" not in name)
    return {name: usage[name] for name in quota.spec.hard if name in usage}


def _covers(quota: ResourceQuota, size: Footprint) -> bool:
    best_effort = not any(name in ("cpu", "memory") for name, _ in size.requests)
    # Scopes read like labels that a pod has or lacks.
    scopes = {
        "Terminating" if size.has_deadline else "NotTerminating": "",
        "BestEffort" if best_effort else "NotBestEffort": "",
    }
    if size.priority_class:
        scopes["PriorityClass"] = size.priority_class
    requirements = [Requirement(scope, Operator.EXISTS) for scope in quota.spec.scopes] + [
        Requirement(
            each["scopeName"], Operator(each["operator"]), frozenset(each.get("values", ()))
        )
        for each in quota.spec.scope_selector.get("matchExpressions", ())
    ]
    return all(requirement.matches(scopes) for requirement in requirements)
