"""The autoscalers that manifests declare, and what is wrong with them as a set."""

import enum
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpuhpa_adapter.apitypes.resources import group_of
from gpuhpa_adapter.diagnose.explain import target_checks as checks
from gpuhpa_adapter.diagnose.files.documents import Document
from gpuhpa_adapter.diagnose.files.fields import FieldError, FieldPath, Fields, closest
from gpuhpa_adapter.diagnose.findings import Code, Finding, blocking, warning
from gpuhpa_adapter.diagnose.hpa.spec import (
    HpaSpec,
    Reference,
    read_bounds,
    read_metrics,
    read_reference,
    read_spec,
)
from gpuhpa_adapter.training import objects
from gpuhpa_adapter.training.jobs import refusals
from gpuhpa_adapter.training.jobs.kinds import KINDS, NOT_RESIZABLE, kind_for
from gpuhpa_adapter.training.jobs.labelled import is_on, scaler_settings
from gpuhpa_adapter.training.jobs.workload import Workload
from gpuhpa_adapter.training.scaler import ALLOW_UNSAFE, AUTOSCALE_LABEL, AUTOSCALERS, JOB_SCALERS

_NEVER_SCALED = {*NOT_RESIZABLE, ("apps", "DaemonSet"), ("batch", "CronJob"), ("", "Pod")}
_BOUNDS = ("minReplicas", "maxReplicas")
# Kubernetes' own kinds with /scale.
_BUILT_IN = {
    *(("apps", kind) for kind in ("Deployment", "StatefulSet", "ReplicaSet")),
    ("", "ReplicationController"),
}


@dataclass(frozen=True, slots=True, eq=False)
class Manifest:
    document: Document
    fields: Fields
    reference: Reference
    namespace: str


class Form(enum.Enum):
    HPA = enum.auto()
    ELASTIC_POLICY = enum.auto()
    JOB_SCALER = enum.auto()


@dataclass(frozen=True, slots=True)
class Declared:
    manifest: Manifest
    form: Form
    spec: HpaSpec
    # Where it names its target, and where its bounds are.
    target_path: FieldPath
    bounds_path: FieldPath = ()


def declared_in(manifest: Manifest) -> Declared | None:
    """Raises FieldError for an autoscaler that the cluster would refuse."""
    fields, reference = manifest.fields, manifest.reference
    # A misspelt kind would otherwise pass as something not to be checked.
    ours = {AUTOSCALERS.group: AUTOSCALERS.kind, JOB_SCALERS.group: JOB_SCALERS.kind}
    if (meant := ours.get(reference.group, reference.kind)) != reference.kind:
        raise fields.error("kind", f"{reference.group} has no {reference.kind}; write {meant}")
    if reference.kind in ours.values():
        _require_in_spec(fields)
    if reference.kind == AUTOSCALERS.kind:
        spec = fields.child("spec")
        if reference.api_version == "autoscaling/v1":
            hpa = _read_v1(spec)
        else:
            _require_version(manifest, AUTOSCALERS.api_version)
            hpa = read_spec(spec)
        paths = (*spec.path, "scaleTargetRef"), (*spec.path, "maxReplicas")
        return Declared(manifest, Form.HPA, hpa, *paths)
    if reference.kind == JOB_SCALERS.kind:
        _require_version(manifest, JOB_SCALERS.api_version)
        spec = fields.child("spec")
        paths = (*spec.path, "jobRef"), (*spec.path, "maxReplicas")
        return Declared(manifest, Form.JOB_SCALER, checks.read_job_scaler(spec), *paths)
    return _declared_by_job(manifest)


def _require_in_spec(fields: Fields) -> None:
    """With its metrics indented too little, an HPA would pass as one on CPU."""
    for key in fields.raw:
        if key not in ("apiVersion", "kind", "metadata", "spec", "status"):
            raise fields.error(str(key), "unknown key; does it belong under spec?")


def _require_version(manifest: Manifest, served: str) -> None:
    if (written := manifest.reference.api_version) != served:
        raise manifest.fields.error("apiVersion", f"{written} is not served; write {served}")


def _read_v1(spec: Fields) -> HpaSpec:
    if "metrics" in spec:
        raise spec.error("metrics", "needs apiVersion: autoscaling/v2")
    spec.only("scaleTargetRef", *_BOUNDS, "targetCPUUtilizationPercentage")
    return HpaSpec(read_reference(spec.child("scaleTargetRef")), *read_bounds(spec), ())


def _declared_by_job(manifest: Manifest) -> Declared | None:
    fields, reference = manifest.fields, manifest.reference
    kind = kind_for(reference.group, reference.kind)
    if kind is None:
        return None
    labels = fields.child("metadata", optional=True).child("labels", optional=True)
    if is_on(labels.text(AUTOSCALE_LABEL, "")):
        return _declared_by_label(manifest, (*labels.path, AUTOSCALE_LABEL))
    job = fields.child("spec", optional=True)
    _require_spelling(job, "elasticPolicy")
    policy = job.child("elasticPolicy", optional=True)
    _require_spelling(policy, "metrics")
    if not (metrics := read_metrics(policy)):
        return None
    if not kind.makes_hpa:
        raise policy.error("metrics", f"a {reference.kind}'s operator ignores it; use a JobScaler")
    # The operator copies a lone bound to the other, and takes the worker count for both if none.
    low, high = (policy.integer(key, 1) if key in policy else 0 for key in _BOUNDS)
    if not (low or high):
        low = high = _workload(manifest).size
    if high and low > high:
        raise policy.error("minReplicas", f"{low} is above maxReplicas, {high}")
    spec = HpaSpec(reference, low or high, high or low, metrics)
    return Declared(manifest, Form.ELASTIC_POLICY, spec, (*policy.path, "metrics"), policy.path)


def _require_spelling(fields: Fields, key: str) -> None:
    if (typed := closest(key, map(str, fields.raw), cutoff=0.8)) not in (None, key):
        raise fields.error(str(typed), f"unknown key; did you mean {key}?")


def _declared_by_label(manifest: Manifest, path: FieldPath) -> Declared:
    job, workload = manifest.reference, _workload(manifest)
    try:
        settings = scaler_settings(workload)
    except ValueError as error:
        raise FieldError(path, str(error)) from None
    job_ref = {"apiVersion": job.api_version, "kind": job.kind, "name": job.name}
    spec = checks.read_job_scaler(Fields({"jobRef": job_ref, **settings}, path))
    return Declared(manifest, Form.JOB_SCALER, spec, path, path)


def _workload(manifest: Manifest) -> Workload:
    try:
        workload = checks.workload_of(manifest.reference, manifest.fields.raw)
    except ValueError as error:
        raise FieldError((*manifest.fields.path, "spec"), str(error)) from None
    assert workload is not None
    return workload


def check_declared(
    declared: Sequence[Declared], manifests: Sequence[Manifest]
) -> Iterator[tuple[Manifest, Finding]]:
    by_key = {(each.namespace, each.reference.key): each for each in manifests}
    rivals: defaultdict[object, dict[Reference, None]] = defaultdict(dict)
    for each in declared:
        if not _is_dry_run(each):
            rivals[each.manifest.namespace, each.spec.target.key][each.manifest.reference] = None
    for each in declared:
        manifest, spec = each.manifest, each.spec
        key = manifest.namespace, spec.target.key
        findings = list(checks.check_spec(spec, each.bounds_path))
        findings += checks.check_growth_allowed(spec, (*each.bounds_path[:-1], "behavior"))
        target = by_key.get(key) if each.form is not Form.ELASTIC_POLICY else manifest
        if each.form is Form.JOB_SCALER:
            findings += _check_job_kind(each)
        else:
            findings += _check_scale_kind(each)
            source = target.fields.raw if target else None
            findings += checks.check_synchronous(
                spec, manifest.fields.raw, source, each.target_path
            )
        others = [str(other) for other in rivals[key] if other != manifest.reference]
        if others and not _is_dry_run(each):
            findings.append(checks.several_autoscalers(spec.target, others, each.target_path))
        yield from ((manifest, finding) for finding in findings)
        if target and kind_for(spec.target.group, spec.target.kind):
            yield from _check_workload(each, target)


def _is_dry_run(declared: Declared) -> bool:
    spec = declared.manifest.fields.raw.get("spec", {})
    return declared.form is Form.JOB_SCALER and spec.get("dryRun") is True


def _check_scale_kind(declared: Declared) -> Iterator[Finding]:
    target, path = declared.spec.target, declared.target_path
    kind = kind_for(target.group, target.kind)
    if (kind and not kind.has_scale) or (target.group, target.kind) in _NEVER_SCALED:
        yield checks.no_scale(target, path)
    elif not kind and (target.group, target.kind) not in _BUILT_IN:
        yield from _check_spelling(target, path)


def _check_spelling(target: Reference, path: FieldPath) -> Iterator[Finding]:
    """For a kind that gpuhpa does not know, and which may be any custom resource."""
    versions = {each.resource.kind: each.resource.api_version for each in KINDS if each.has_scale}
    versions |= {name: f"{group}/v1".lstrip("/") for group, name in _BUILT_IN}
    meant = closest(target.kind, versions, cutoff=0.85)
    # A custom resource's group has a dot.
    is_custom = "." in target.group
    if is_custom and not (meant and group_of(versions[meant]) == target.group):
        return
    message = f"An HPA can resize no kind {target.kind} in {target.api_version or 'the core API'}."
    fix = "Copy the apiVersion and kind from the workload's manifest."
    if meant:
        fix = f"Write apiVersion: {versions[meant]} and kind: {meant}."
    yield blocking(Code.TARGET_NOT_FOUND, message, fix, path)


def _check_job_kind(declared: Declared) -> Iterator[Finding]:
    job = declared.spec.target
    if kind_for(job.group, job.kind) is None:
        refusal = refusals.unknown_kind(objects.Reference(job.kind, job.name, job.api_version))
        yield checks.refused(*refusal, declared.target_path)


def _check_workload(declared: Declared, target: Manifest) -> Iterator[tuple[Manifest, Finding]]:
    manifest, spec, path = declared.manifest, declared.spec, declared.target_path
    try:
        workload = _workload(target)
        lacks_gpus = checks.lacks_gpus(spec, workload)
    except ValueError as error:
        fix = "Correct it or, if this is a patch, check the built manifests instead."
        yield target, warning(Code.INVALID_SPEC, f"Its pods cannot be checked: {error}", fix)
        return
    if lacks_gpus:
        yield manifest, checks.no_gpu_request(spec.target, path)
    elif declared.form is Form.JOB_SCALER:
        found = [each for each in [refusals.obstacle(workload)] if each and each.reason == "NoGPU"]
        if not is_on(workload.metadata.annotations.get(ALLOW_UNSAFE)):
            found += refusals.hazards(workload, ())
        yield from ((manifest, checks.refused(*refusal, path)) for refusal in found)
