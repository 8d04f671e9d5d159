"""Mistakes that show in an autoscaler's spec and its target's, with or without a cluster."""

import json
import re
from collections.abc import Iterator, Sequence

import msgspec

from gpuhpa_adapter.diagnose.access.objects import Json
from gpuhpa_adapter.diagnose.explain.metric_checks import check_metrics, is_gpu_metric
from gpuhpa_adapter.diagnose.files.fields import FieldPath, Fields
from gpuhpa_adapter.diagnose.findings import Code, Finding, blocking, warning
from gpuhpa_adapter.diagnose.hpa.decision import tolerance_of
from gpuhpa_adapter.diagnose.hpa.spec import (
    HpaSpec,
    MetricSpec,
    Reference,
    Source,
    TargetType,
    read_bounds,
    read_reference,
)
from gpuhpa_adapter.diagnose.wording import capitalized
from gpuhpa_adapter.training.footprint import footprint
from gpuhpa_adapter.training.jobs.kinds import NOT_RESIZABLE, kind_for
from gpuhpa_adapter.training.jobs.labelled import is_on
from gpuhpa_adapter.training.jobs.workload import Workload, read_workload
from gpuhpa_adapter.training.objects import JobObject
from gpuhpa_adapter.training.scaler import DEFAULT_TARGET, SCALING_METRICS

ALLOW_PLAIN_HPA = "gpuhpa.dev/allow-plain-hpa"

_TRAINING_KINDS = {("kubeflow.org", kind) for kind in ("PyTorchJob", "PaddleJob", "JAXJob")}
_LAUNCHER = re.compile(r"\b(torchrun|torch\.distributed\.(?:run|launch)|horovodrun)\b")


def read_job_scaler(spec: Fields) -> HpaSpec:
    """As the HPA that it would make if there were room for everything."""
    spec.only("jobRef", "minReplicas", "maxReplicas", "metric", "target", "dryRun", "replicas")
    spec.flag("dryRun", False)
    spec.child("jobRef").text("apiVersion")
    if (target := spec.number("target", 0, 100, DEFAULT_TARGET)) == 0:
        raise spec.error("target", "must be above 0")
    metric = MetricSpec(
        Source.PODS,
        spec.choice("metric", SCALING_METRICS, SCALING_METRICS[0]),
        TargetType.AVERAGE_VALUE,
        max(1, round(target * 1000)),
        target_path=(*spec.path, "target"),
    )
    spec.integer("minReplicas", 1, default=1)
    return HpaSpec(read_reference(spec.child("jobRef")), *read_bounds(spec), (metric,))


def check_spec(spec: HpaSpec, bounds_path: FieldPath = ()) -> Iterator[Finding]:
    yield from check_metrics(spec.metrics, tolerance_of(spec))
    if spec.min_replicas == spec.max_replicas:
        yield warning(
            Code.FIXED_SIZE,
            f"The minimum and the maximum are both {spec.max_replicas}, so the size cannot change.",
            "Set minReplicas and a larger maxReplicas.",
            bounds_path,
        )
    if spec.min_replicas == 0 and all(_needs_a_pod(spec, metric) for metric in spec.metrics):
        yield blocking(
            Code.SCALED_TO_ZERO,
            "minReplicas is 0, but with no pod there is no load to read, so nothing could start "
            "the first one.",
            "Set minReplicas to 1, or add a metric from outside the pods, like a queue's length.",
            (*bounds_path[:-1], "minReplicas"),
        )


def _needs_a_pod(spec: HpaSpec, metric: MetricSpec) -> bool:
    return metric.is_resource or metric.source is Source.PODS or _reads_own_gpus(spec, metric)


def check_growth_allowed(spec: HpaSpec, behavior_path: FieldPath) -> Iterator[Finding]:
    """For manifests. In a cluster, the arithmetic shows whether it matters just now."""
    if spec.behavior and spec.behavior.up.select == "Disabled":
        yield warning(
            Code.RATE_LIMITED,
            "behavior.scaleUp.selectPolicy is Disabled, so no load makes it grow.",
            "Remove that line, unless it is meant only to shrink.",
            (*behavior_path, "scaleUp", "selectPolicy"),
        )


def workload_of(target: Reference, source: Json) -> Workload | None:
    """None for a kind that gpuhpa does not know. Raises ValueError for a malformed spec."""
    kind = kind_for(target.group, target.kind)
    if kind is None:
        return None
    try:
        encoded = json.dumps(_without_nulls(source))
        return read_workload(kind, msgspec.json.decode(encoded, type=JobObject))
    except (TypeError, AttributeError, RecursionError):
        # The controller reads only what the API server has validated. A file can hold anything.
        raise ValueError("a field has the wrong type") from None


def _without_nulls(value: object) -> object:
    """The API server drops them, as in a bare `resources:`."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [*map(_without_nulls, value)] if isinstance(value, list) else value


def no_scale(target: Reference, path: FieldPath = ()) -> Finding:
    fix = "Point the HPA at a kind that has one, such as a Deployment or a StatefulSet."
    if why := NOT_RESIZABLE.get((target.group, target.kind)):
        fix = f"Run it as an elastic PyTorchJob: {why}."
    elif kind_for(target.group, target.kind):
        fix = "Replace the HPA with a JobScaler, which can resize this kind."
    message = f"{target.kind} has no /scale subresource, so an HPA cannot resize it."
    return blocking(Code.NO_SCALE_SUBRESOURCE, message, fix, path)


def several_autoscalers(target: Reference, others: Sequence[str], path: FieldPath = ()) -> Finding:
    return blocking(
        Code.SEVERAL_AUTOSCALERS,
        f"{target} is also scaled by {', '.join(others)}. HPAs that select the same pods all stop, "
        "with AmbiguousSelector.",
        "Keep one, and give it all the metrics.",
        path,
    )


def no_gpu_request(target: Reference, path: FieldPath = ()) -> Finding:
    return blocking(
        Code.NO_GPU_REQUEST,
        f"The pods of {target} request no GPU, so they have no GPU metrics.",
        "Add nvidia.com/gpu to a container's resources.limits.",
        path,
    )


def refused(reason: str, message: str, path: FieldPath = ()) -> Finding:
    """The controller's messages give the cause and then, after a semicolon, the fix."""
    cause, _, fix = message.partition("; ")
    fix = f"{capitalized(fix)}." if fix else "Correct the job or the JobScaler's jobRef."
    return blocking(Code.JOB_REFUSED, f"It is not scaled ({reason}): {cause}.", fix, path)


def lacks_gpus(spec: HpaSpec, workload: Workload) -> bool:
    pod = workload.pods[0].spec
    return needs_pod_gpus(spec) and not (footprint(pod).gpus or pod.resource_claims)


def needs_pod_gpus(spec: HpaSpec) -> bool:
    return any(_reads_own_gpus(spec, metric) for metric in spec.metrics)


def _reads_own_gpus(spec: HpaSpec, metric: MetricSpec) -> bool:
    """An Object metric may describe some other workload's GPUs."""
    return is_gpu_metric(metric) and (
        metric.source is Source.PODS or spec.target.same_object(metric.described)
    )


def check_synchronous(
    spec: HpaSpec, autoscaler: Json, target: Json | None, path: FieldPath = ()
) -> Iterator[Finding]:
    annotated = (
        _dig(each, "metadata", "annotations", ALLOW_PLAIN_HPA) for each in (autoscaler, target)
    )
    if any(is_on(str(value)) for value in annotated) or not any(map(is_gpu_metric, spec.metrics)):
        return
    containers = _dig(target, "spec", "template", "spec", "containers")
    commands = [
        (_dig(each, "command"), _dig(each, "args"))
        for each in (containers if isinstance(containers, list) else ())
    ]
    if (spec.target.group, spec.target.kind) in _TRAINING_KINDS:
        evidence = f"A {spec.target.kind} usually trains synchronously"
    elif launcher := _LAUNCHER.search(str(commands)):
        evidence = f"{spec.target} runs {launcher[1]}, so it probably trains synchronously"
    else:
        return
    yield warning(
        Code.SYNCHRONOUS_TRAINING,
        f"{evidence}: its GPUs read busy at any size and 0 at each checkpoint. A plain HPA then "
        "takes every free GPU, gives none back, and shrinks the job during a long checkpoint.",
        "Use a JobScaler. If more workers do lower each one's load, say so with the annotation "
        f'{ALLOW_PLAIN_HPA}: "true".',
        path,
    )


def _dig(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
