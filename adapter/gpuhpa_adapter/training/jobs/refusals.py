"""Why a job is not scaled, and what its owner can do about that."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuhpa_adapter.apitypes.resources import group_of
from gpuhpa_adapter.training.footprint import footprint
from gpuhpa_adapter.training.jobs.kinds import KINDS, NOT_RESIZABLE, kind_of
from gpuhpa_adapter.training.jobs.workload import Workload
from gpuhpa_adapter.training.objects import Reference

_KUEUE_LABEL = "kueue.x-k8s.io/queue-name"
_ELASTIC_FIXES = {
    "elasticPolicy": "give spec.elasticPolicy a minReplicas and a larger maxReplicas",
    "enableDynamicWorker": "set spec.enableDynamicWorker: true",
}


class Finding(NamedTuple):
    """The reasons appear in conditions and Events, so they are public."""

    reason: str
    message: str


def unknown_kind(reference: Reference) -> Finding:
    if why := NOT_RESIZABLE.get((group_of(reference.api_version), reference.kind)):
        return Finding("NotResizable", f"{why}; run it as an elastic PyTorchJob instead")
    known = ", ".join(f"{kind.resource.kind} ({kind.resource.api_version})" for kind in KINDS)
    return Finding(
        "UnknownKind", f"{reference.kind} ({reference.api_version}) is not one of: {known}"
    )


def obstacle(workload: Workload) -> Finding | None:
    """What leaves nothing to scale, so that no annotation can override it."""
    if workload.finished or workload.metadata.deletion_timestamp:
        return Finding("Finished", "the job has finished")
    if workload.suspended or workload.size == 0:
        return Finding("Suspended", "the job is suspended or has no workers")
    for owner in workload.metadata.owner_references:
        if kind_of(owner) or (group_of(owner.api_version), owner.kind) in NOT_RESIZABLE:
            message = f"the job is part of the {owner.kind} {owner.name}, which sets its size"
            return Finding("NotResizable", message)
    spec = workload.pods[0].spec
    if footprint(spec).gpus:
        return None
    if spec.resource_claims:
        return Finding(
            "NoGPU",
            "its workers get their devices by resource claims, whose free capacity a JobScaler "
            "cannot count; request nvidia.com/gpu, or use a plain HPA",
        )
    who = "leaders" if len(workload.pods) > 1 else "workers"
    return Finding(
        "NoGPU",
        f"its {who} request no GPU, so they have no GPU load; "
        "add nvidia.com/gpu to their resources.limits",
    )


def hazards(workload: Workload, other_hpas: Sequence[str]) -> Iterator[Finding]:
    """The ways in which a resize would kill the job."""
    if not workload.is_elastic:
        fix = _ELASTIC_FIXES[workload.kind.elastic_field]
        yield Finding("NotElastic", f"the job is not elastic, so a resize would break it; {fix}")
    if workload.restart_policy == "Never":
        yield Finding(
            "RestartPolicyNever",
            "its workers have restartPolicy: Never, so one that ends during a resize can fail "
            "the job; set restartPolicy: OnFailure",
        )
    labels = workload.metadata.labels | workload.worker.template.metadata.labels
    if _KUEUE_LABEL in labels or workload.managed_by.startswith("kueue.x-k8s.io/"):
        yield Finding(
            "ManagedByKueue",
            "Kueue manages the job, and stops one whose size changes; "
            f"submit it without the {_KUEUE_LABEL} label",
        )
    if workload.makes_hpa:
        yield Finding(
            "OtherHPA",
            "spec.elasticPolicy.metrics makes the operator run an HPA of its own, which would "
            "fight this one; remove that field and delete that HPA",
        )
    elif other_hpas:
        names = ", ".join(other_hpas)
        yield Finding("OtherHPA", f"the HPA {names} already scales the job; delete it")
