"""Reads each of an HPA's metrics, and works out what it proposes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpuhpa_adapter.diagnose.access.metrics import Answer, Gap, Query, ask_external
from gpuhpa_adapter.diagnose.access.objects import Json, Objects
from gpuhpa_adapter.diagnose.hpa.proposals import (
    Pod,
    Proposal,
    Scale,
    Tolerance,
    propose_from_pods,
    propose_from_value,
)
from gpuhpa_adapter.diagnose.hpa.spec import MetricSpec, Source, TargetType, milli
from gpuhpa_common.kube.client import KubeError


@dataclass(frozen=True, slots=True)
class Workload:
    namespace: str
    selector: str
    scale: Scale
    pods: Sequence[Pod]


@dataclass(frozen=True, slots=True)
class Measurement:
    metric: MetricSpec
    answer: Answer
    # None where the metric fails.
    proposal: Proposal | None
    gaps: Mapping[str, Gap] = field(default_factory=dict)


def pod_state(pod: Json) -> Pod:
    status = pod.get("status", {})
    conditions = status.get("conditions") or ()
    return Pod(
        name=pod["metadata"]["name"],
        phase=status.get("phase", "Pending"),
        ready=any(c["type"] == "Ready" and c["status"] == "True" for c in conditions),
        terminating="deletionTimestamp" in pod["metadata"],
    )


async def measure(
    objects: Objects, metric: MetricSpec, workload: Workload, tolerance: Tolerance, hpa: Json
) -> Measurement:
    namespace, scale, pods = workload.namespace, workload.scale, workload.pods
    if metric.is_resource:
        # CPU and memory are metrics-server's business, so the HPA's last mean stands for each pod.
        mean = _reported_mean(metric, hpa)
        values = {} if mean is None else {pod.name: mean for pod in pods}
        proposal = propose_from_pods(metric.target, scale, pods, values, tolerance)
        return Measurement(metric, Answer(), proposal)
    if metric.source is Source.PODS:
        query = Query(objects.client, namespace, "pods", metric.name, str(metric.selector))
        answer = await query.matching(workload.selector)
        values = {name: reading.thousandths for name, reading in answer.readings.items()}
        started = [pod.name for pod in pods if not pod.ignored and pod.phase != "Pending"]
        proposal = propose_from_pods(metric.target, scale, pods, values, tolerance)
        return Measurement(metric, answer, proposal, await query.gaps(answer, started))
    answer = await _ask_for_value(objects, metric, namespace)
    if not answer.readings:
        return Measurement(metric, answer, None, answer.gaps)
    total = sum(reading.thousandths for reading in answer.readings.values())
    return Measurement(metric, answer, propose_from_value(metric, scale, pods, total, tolerance))


async def _ask_for_value(objects: Objects, metric: MetricSpec, namespace: str) -> Answer:
    described, selector = metric.described, str(metric.selector)
    if described is None:
        return await ask_external(objects.client, namespace, metric.name, selector)
    resource = await objects.resource_of(described.group, described.kind)
    if resource is None:
        problem = f"the cluster has no kind {described.kind} in {described.group or 'v1'}"
        return Answer(error=KubeError(404, problem))
    query = Query(objects.client, namespace, resource.qualified, metric.name, selector)
    return await query.named(described.name)


def _reported_mean(metric: MetricSpec, hpa: Json) -> int | None:
    key = "averageUtilization" if metric.target_type is TargetType.UTILIZATION else "averageValue"
    for entry in hpa.get("status", {}).get("currentMetrics") or ():
        reported = entry.get("resource") or entry.get("containerResource") or {}
        same = entry.get("type") == metric.source and reported.get("name") == metric.name
        if same and key in reported["current"]:
            return milli(str(reported["current"][key]))
    return None
