"""The rows of `gpuhpa top`."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from gpuhpa_adapter.apitypes.absence import Cause
from gpuhpa_adapter.apitypes.resources import UNFINISHED_PODS, group_of
from gpuhpa_adapter.apitypes.selectors import parse_selector
from gpuhpa_adapter.diagnose.access.gpus import has_gpus, requested_gpus
from gpuhpa_adapter.diagnose.access.metrics import Query
from gpuhpa_adapter.diagnose.access.objects import (
    NODES,
    PODS,
    DeniedError,
    Json,
    Objects,
    Resource,
    gently,
)
from gpuhpa_adapter.diagnose.access.registration import request_failure
from gpuhpa_common import catalogue
from gpuhpa_common.kube.client import KubeError

_METRICS = (
    catalogue.UTILIZATION,
    catalogue.MEMORY_USED_PERCENT,
    catalogue.POWER_WATTS,
    catalogue.COUNT,
)
_LONGEST_OWNER_CHAIN = 8


@dataclass(frozen=True, slots=True)
class Row:
    """None is an unknown figure, never a zero."""

    kind: str
    namespace: str | None
    name: str
    # GPUs that scheduled pods ask for, and GPUs that are measured.
    allocated: int | None = None
    gpus: int | None = None
    utilization: float | None = None
    memory: float | None = None
    power: float | None = None
    # Why there is no utilization.
    reason: str | None = None

    @property
    def idle_gpus(self) -> float | None:
        """Allocated GPUs less the work that they do: two GPUs at 25% leave 1.5 idle."""
        held = self.allocated if self.kind == "Node" else self.gpus
        if self.utilization is None or self.gpus is None or held is None:
            return None
        return round(max(0.0, min(held, self.gpus) - self.gpus * self.utilization / 100), 3)

    def to_json(self) -> dict[str, object]:
        return {
            "kind": self.kind,
            "namespace": self.namespace,
            "name": self.name,
            "gpus": self.gpus,
            "allocatedGpus": self.allocated,
            "idleGpus": self.idle_gpus,
            "utilizationPercent": self.utilization,
            "memoryPercent": self.memory,
            "powerWatts": self.power,
            "reason": self.reason,
        }


def sort_rows(rows: Sequence[Row], by: str) -> list[Row]:
    """Largest first, and unknown figures last."""
    by_name = sorted(rows, key=lambda row: (row.namespace or "", row.name, row.kind))

    def figure(row: Row) -> float:
        value = {"utilization": row.utilization, "memory": row.memory, "idle": row.idle_gpus}[by]
        return -1.0 if value is None else value

    return by_name if by == "name" else sorted(by_name, key=figure, reverse=True)


async def pod_rows(objects: Objects, namespace: str | None, labels: str) -> list[Row]:
    rows = defaultdict(list)
    for pod in await _gpu_pods(objects, namespace, labels):
        rows[PODS, pod.row.namespace].append(pod.row)
    return await _measure_all(objects, rows, labels)


async def node_rows(objects: Objects, labels: str) -> list[Row]:
    nodes = objects.each(NODES, labels=labels)
    names = [node["metadata"]["name"] async for node in nodes if has_gpus(node)]
    allocated: Counter[str] = Counter()
    try:
        for pod in await _gpu_pods(objects, None, ""):
            allocated[pod.node] += pod.row.allocated or 0
        rows = [Row("Node", None, name, allocated[name]) for name in names]
    except DeniedError:
        rows = [Row("Node", None, name) for name in names]
    return await _measure_all(objects, {(NODES, None): rows}, labels)


async def job_rows(objects: Objects, namespace: str | None, labels: str) -> list[Row]:
    """A job is the outermost owner of GPU pods, of whatever kind."""
    allocated: Counter[tuple[str | None, _Owner]] = Counter()
    for pod in await _gpu_pods(objects, namespace, ""):
        if pod.owner:
            allocated[pod.row.namespace, pod.owner] += pod.row.allocated or 0
    roots = await gently(lambda key: _outermost(objects, *key), allocated)
    selector = parse_selector(labels)
    totals: Counter[tuple[Resource, str | None, _Owner]] = Counter()
    for ((home, _), gpus), root in zip(allocated.items(), roots, strict=True):
        if root and selector.matches(root[2]):
            totals[root[0], home, root[1]] += gpus
    rows = defaultdict(list)
    for (resource, home, owner), gpus in totals.items():
        rows[resource, home].append(Row(owner.kind, home, owner.name, gpus))
    return await _measure_all(objects, rows, "")


@dataclass(frozen=True, slots=True)
class _Owner:
    group: str
    kind: str
    name: str


@dataclass(frozen=True, slots=True)
class _GpuPod:
    row: Row
    node: str
    owner: _Owner | None


async def _gpu_pods(objects: Objects, namespace: str | None, labels: str) -> list[_GpuPod]:
    pods = []
    async for pod in objects.each(PODS, namespace, labels, UNFINISHED_PODS):
        metadata, node = pod["metadata"], pod["spec"].get("nodeName", "")
        if (gpus := requested_gpus(pod)) != 0:
            row = Row("Pod", metadata["namespace"], metadata["name"], gpus if node else 0)
            pods.append(_GpuPod(row, node, _controller(metadata)))
    return pods


def _controller(metadata: Json) -> _Owner | None:
    for reference in metadata.get("ownerReferences") or ():
        # A static pod's owner is its node.
        if reference.get("controller") and reference["kind"] != "Node":
            return _Owner(group_of(reference["apiVersion"]), reference["kind"], reference["name"])
    return None


async def _outermost(
    objects: Objects, namespace: str | None, owner: _Owner | None
) -> tuple[Resource, _Owner, Mapping[str, str]] | None:
    """With its labels. The chain ends early at an owner that the user may not read."""
    outermost = None
    for _ in range(_LONGEST_OWNER_CHAIN):
        if not (owner and (resource := await objects.resource_of(owner.group, owner.kind))):
            break
        try:
            found = await objects.get(resource, namespace, owner.name)
        except DeniedError:
            found = None
        metadata = found["metadata"] if found else {}
        outermost = (resource, owner, metadata.get("labels", {}))
        owner = _controller(metadata)
    return outermost


async def _measure_all(
    objects: Objects, groups: Mapping[tuple[Resource, str | None], list[Row]], labels: str
) -> list[Row]:
    async def measure(key: tuple[Resource, str | None]) -> list[Row]:
        queries = [Query(objects.client, key[1], key[0].qualified, metric) for metric in _METRICS]
        return await _measure(queries, groups[key], labels)

    return [row for rows in await gently(measure, groups) for row in rows]


async def _measure(queries: Sequence[Query], rows: Sequence[Row], labels: str) -> list[Row]:
    answers = await asyncio.gather(*(query.matching(labels) for query in queries))
    if (error := answers[0].error) and not answers[0].gaps:
        if error.code == 403:
            raise error
        raise KubeError(error.code, f"{request_failure(error).message}; run `gpuhpa doctor`")
    gaps = await queries[0].gaps(answers[0], [row.name for row in rows])
    measured = []
    for row in rows:
        readings = (answer.readings.get(row.name) for answer in answers)
        load, memory, power, gpus = (r.thousandths / 1000 if r else None for r in readings)
        gap = gaps.get(row.name)
        # A resource claim turned out to be for something else.
        if gap and gap.cause == Cause.NO_GPU and row.kind != "Node":
            continue
        measured.append(
            replace(
                row,
                gpus=None if gpus is None else int(gpus),
                utilization=load,
                memory=memory,
                power=power,
                reason=gap.message if gap else None,
            )
        )
    return measured
