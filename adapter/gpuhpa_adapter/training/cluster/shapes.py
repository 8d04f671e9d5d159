"""From a pod's spec to what it needs and where it may go."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from gpuhpa_adapter.apitypes.selectors import Operator, Requirement, Selector, selector_from_object
from gpuhpa_adapter.training.cluster.pods import Pod
from gpuhpa_adapter.training.cluster.room import NODE_NAME, quota_charges
from gpuhpa_adapter.training.cluster.snapshot import Snapshot
from gpuhpa_adapter.training.footprint import footprint
from gpuhpa_adapter.training.objects import PodSpec
from gpuhpa_adapter.training.planner.view import Placement, PodShape, Toleration

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_NOTHING = Selector((Requirement(NODE_NAME, Operator.DOES_NOT_EXIST),))


def pod_shape(
    snapshot: Snapshot,
    namespace: str,
    labels: Mapping[str, str],
    spec: PodSpec,
    siblings: Collection[Pod] = (),
) -> PodShape:
    """Of one more such pod. The planner itself keeps it apart from `siblings`, if it must."""
    size = footprint(spec)
    requirements = list(selector_from_object({"matchLabels": spec.node_selector}).requirements)
    spread_by = None
    for key, selector, pods in _pod_terms(snapshot, namespace, spec, "podAffinity"):
        # The first pod of a set that attracts itself may go anywhere.
        if pods or not selector.matches(labels):
            requirements.append(Requirement(key, Operator.IN, _domains(snapshot, key, pods)))
    for key, selector, pods in _pod_terms(snapshot, namespace, spec, "podAntiAffinity"):
        if spread_by is None and selector.matches(labels):
            spread_by, pods = key, [pod for pod in pods if pod not in siblings]
        if pods:
            requirements.append(Requirement(key, Operator.NOT_IN, _domains(snapshot, key, pods)))
    terms = (_required(spec, "nodeAffinity") or {}).get("nodeSelectorTerms") or ()
    placement = Placement(
        Selector(tuple(requirements)),
        tuple(map(_node_term, terms)),
        tuple(map(_toleration, spec.tolerations)),
    )
    charges = quota_charges(snapshot, namespace, size)
    return PodShape(dict(size.requests), placement, charges, spread_by)


def _required(spec: PodSpec, kind: str) -> Any:
    return ((spec.affinity or {}).get(kind) or {}).get(_REQUIRED)


def _node_term(term: Mapping[str, Any]) -> Selector:
    expressions = [*(term.get("matchExpressions") or ()), *(term.get("matchFields") or ())]
    return selector_from_object({"matchExpressions": expressions}) if expressions else _NOTHING


def _toleration(source: Mapping[str, Any]) -> Toleration:
    fields = ("key", "operator", "value", "effect")
    return Toleration(**{name: str(source[name]) for name in fields if source.get(name)})


def _pod_terms(
    snapshot: Snapshot, namespace: str, spec: PodSpec, kind: str
) -> Iterator[tuple[str, Selector, list[Pod]]]:
    """Each term's topology key, its selector and the placed pods that it matches."""
    for term in _required(spec, kind) or ():
        if term.get("labelSelector") is None:
            continue
        selector = selector_from_object(term["labelSelector"])
        # Namespaces are not watched, so a namespace selector is taken to match them all.
        everywhere = term.get("namespaceSelector") is not None
        namespaces = snapshot.pods.by_namespace if everywhere else term.get("namespaces")
        pods = (
            pod for each in namespaces or [namespace] for pod in snapshot.select(each, selector)
        )
        yield term.get("topologyKey", ""), selector, [pod for pod in pods if pod.node]


def _domains(snapshot: Snapshot, key: str, pods: list[Pod]) -> frozenset[str]:
    nodes = (snapshot.nodes.get(("", pod.node)) for pod in pods)
    labels = (node.metadata.labels for node in nodes if node)
    return frozenset(each[key] for each in labels if key in each)
