"""What the selected pods are doing, and why some have no value."""

from collections import Counter
from collections.abc import Iterator, Sequence

from gpuhpa_adapter.apitypes.absence import Cause
from gpuhpa_adapter.diagnose.access.gpus import requested_gpus
from gpuhpa_adapter.diagnose.access.objects import Json
from gpuhpa_adapter.diagnose.access.registration import request_failure
from gpuhpa_adapter.diagnose.explain.measurement import Measurement, pod_state
from gpuhpa_adapter.diagnose.explain.report import PodRow
from gpuhpa_adapter.diagnose.explain.target_checks import needs_pod_gpus, no_gpu_request
from gpuhpa_adapter.diagnose.findings import Check, Code, Finding, blocking, note, warning
from gpuhpa_adapter.diagnose.hpa.spec import HpaSpec, Source
from gpuhpa_adapter.diagnose.wording import capitalized, count, some

_DOCTOR = "Run `gpuhpa doctor`."
_PASSING = {Cause.WARMING_UP, Cause.WINDOW_FILLING}
_SHOWN_UNDER_PODS = {Cause.NO_GPU, Cause.NOT_RUNNING}
_FIXES: dict[str, str] = {
    Cause.NO_MATCH: "Check the selector and the described object's name.",
    Cause.NO_GPU: "Add nvidia.com/gpu to a container's resources.limits.",
    Cause.NOT_RUNNING: "Find out from `kubectl describe pod` why the pods do not run.",
    Cause.WARMING_UP: "Wait: a new pod counts once it is Ready and has used its GPU.",
    Cause.WINDOW_FILLING: "Wait until half of the metric's window has been sampled.",
    Cause.UNSUPPORTED: "Use a metric that these GPUs report, such as gpu_utilization.",
    Cause.SHARED: "Turn on the exporter's split by process, or select scope=device.",
}


def check_pods(spec: HpaSpec, pods: Sequence[Json]) -> Check:
    if not pods:
        fix = f"Read the events of {spec.target} to see why it has none."
        return Check("Pods", "none", [blocking(Code.NO_PODS, "The selector matches no pod.", fix)])
    states = Counter(map(_state, pods))
    detail = ", ".join(f"{number} {state}" for state, number in states.most_common())
    live = [pod for pod in pods if not pod_state(pod).ignored]
    findings = list(_waiting(live))
    without = [_name(pod) for pod in live if requested_gpus(pod) == 0]
    if without and needs_pod_gpus(spec):
        if len(without) == len(live):
            findings.append(no_gpu_request(spec.target))
        else:
            message = f"The selector also matches pods that request no GPU: {some(without)}."
            fix = "Give them GPUs or other labels. The HPA counts them against every change."
            findings.append(warning(Code.NO_GPU_REQUEST, message, fix))
    return Check("Pods", detail, findings)


def _waiting(pods: Sequence[Json]) -> Iterator[Finding]:
    waiting = [(pod, why) for pod in pods if requested_gpus(pod) != 0 and (why := _unplaced(pod))]
    if waiting:
        names = some([_name(pod) for pod, _ in waiting])
        yield blocking(
            Code.WAITING_FOR_GPU,
            f"No node has room for {names}. The scheduler says: {waiting[0][1]}",
            "Free or add GPUs, check the pods' node selector and tolerations, or lower "
            "maxReplicas. Until then they count as 0 against growth.",
        )


def check_values(measurement: Measurement, already_explained: bool) -> Check:
    """`already_explained` is true if a finding further up the chain accounts for a failure."""
    metric, answer, gaps = measurement.metric, measurement.answer, measurement.gaps
    name = "Metric"
    if answer.denied:
        return Check(name, f"you may not read {metric.name}", skipped=True)
    if measurement.proposal is None:
        findings = [] if already_explained else [_failure(measurement)]
        detail = f"{metric.name} has no value"
        if answer.error and already_explained:
            detail = f"{detail}: {answer.error.message}"
        return Check(name, detail, findings, failed=True)
    if metric.is_resource:
        return Check(name, f"{metric.name}, taken from the HPA's status")
    oldest = max(reading.age for reading in answer.readings.values())
    subject = count(len(answer.readings), "pod") if metric.source is Source.PODS else None
    detail = f"{metric.name} for {subject or metric.described or 'the selector'}, {oldest:.0f}s old"
    lacking = sorted(pod for pod, gap in gaps.items() if gap.cause not in _SHOWN_UNDER_PODS)
    if not lacking:
        return Check(name, detail)
    worst = gaps[min(lacking, key=lambda pod: gaps[pod].cause in _PASSING)]
    message = f"{some(lacking)} lack{'s' * (len(lacking) == 1)} {metric.name}: {worst.message}."
    make = note if worst.cause in _PASSING else warning
    return Check(
        name, detail, [make(Code.MISSING_VALUES, message, _FIXES.get(worst.cause, _DOCTOR))]
    )


def _failure(measurement: Measurement) -> Finding:
    metric, error = measurement.metric, measurement.answer.error
    if error and error.code not in (400, 404):
        return request_failure(error)
    if metric.is_resource:
        message = f"The HPA has no value for {metric.name}."
        fix = f"Check that metrics-server runs, and that every container requests {metric.name}."
    else:
        message = f"{error.message if error else f'no running pod has {metric.name}'}."
        causes = Counter(gap.cause for gap in measurement.gaps.values()).most_common(1)
        fix = _FIXES.get(causes[0][0], _DOCTOR) if causes else "Check the metric's name."
    effect = "While a metric fails, the HPA does not shrink, and grows only on another."
    return blocking(Code.METRIC_FAILING, f"{capitalized(message)} {effect}", fix)


def pod_rows(pods: Sequence[Json], measurement: Measurement | None) -> list[PodRow]:
    readings = measurement.answer.readings if measurement else {}
    rows = []
    for pod in pods:
        reading = readings.get(_name(pod))
        gap = measurement.gaps.get(_name(pod)) if measurement else None
        rows.append(
            PodRow(
                name=_name(pod),
                state=_state(pod),
                node=pod["spec"].get("nodeName"),
                gpus=requested_gpus(pod),
                value=reading.thousandths / 1000 if reading else None,
                age=round(reading.age, 1) if reading else None,
                reason="no node has room" if _unplaced(pod) else gap.message if gap else None,
            )
        )
    return rows


def _name(pod: Json) -> str:
    return str(pod["metadata"]["name"])


def _state(source: Json) -> str:
    pod = pod_state(source)
    if pod.terminating:
        return "Terminating"
    return "NotReady" if pod.phase == "Running" and not pod.ready else pod.phase


def _unplaced(pod: Json) -> str | None:
    """The scheduler's reason, less its verdict on preemption."""
    for condition in pod.get("status", {}).get("conditions") or ():
        if condition["type"] == "PodScheduled" and condition.get("reason") == "Unschedulable":
            reason = str(condition.get("message", "")).partition(" preemption:")[0]
            return reason.removesuffix(" no new claims to deallocate,") or "it is unschedulable."
    return None
