"""Pairs each JobScaler with its job, and finds whether that job may be scaled."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpuhpa_adapter.apitypes.resources import group_of
from gpuhpa_adapter.training.cluster.members import Members, find_members
from gpuhpa_adapter.training.cluster.snapshot import Snapshot
from gpuhpa_adapter.training.jobs import gangs, refusals
from gpuhpa_adapter.training.jobs.kinds import Kind, kind_for, kind_of
from gpuhpa_adapter.training.jobs.labelled import is_on
from gpuhpa_adapter.training.jobs.refusals import Finding
from gpuhpa_adapter.training.jobs.workload import MOST_PODS, Workload, read_workload
from gpuhpa_adapter.training.objects import Autoscaler
from gpuhpa_adapter.training.scaler import ALLOW_UNSAFE, JOB_SCALERS, JobScaler

# Kind, namespace and name.
_Target = tuple[Kind | None, str, str]


@dataclass(frozen=True, slots=True)
class Scalable:
    scaler: JobScaler
    hpa: Autoscaler | None
    workload: Workload
    members: Members
    floor: int
    maximum: int
    # Hazards that the annotation has overridden.
    hazards: Sequence[Finding]
    gang_advice: str | None

    @property
    def key(self) -> str:
        """A job that is made anew under the same name starts with no history."""
        job = self.workload.reference
        name = f"{job.kind} {self.scaler.metadata.namespace}/{job.name}"
        return f"{name}#{job.uid}/{self.scaler.metadata.uid}"


@dataclass(frozen=True, slots=True)
class Refused:
    scaler: JobScaler
    hpa: Autoscaler | None
    finding: Finding
    size: int | None = None
    # The job cannot be seen, so nothing is known to be wrong and the last bounds stand.
    blind: bool = False


def find_subjects(snapshot: Snapshot) -> list[Scalable | Refused]:
    """Oldest JobScaler first."""
    other_hpas = _other_hpas(snapshot)
    first_scalers: dict[_Target, JobScaler] = {}
    subjects = []
    scalers = [each for each in snapshot.scalers.values() if not each.metadata.deletion_timestamp]
    scalers.sort(key=lambda each: (each.metadata.creation_timestamp or "", each.metadata.name))
    for scaler in scalers:
        metadata, reference = scaler.metadata, scaler.spec.job_ref
        target = (kind_of(reference), metadata.namespace, reference.name)
        # A dry run changes nothing, so it may stand beside whatever does scale the job.
        first = scaler if scaler.spec.dry_run else first_scalers.setdefault(target, scaler)
        subjects.append(_examine(snapshot, scaler, first, other_hpas.get(target, ())))
    return subjects


def _other_hpas(snapshot: Snapshot) -> Mapping[_Target, list[str]]:
    names = defaultdict(list)
    for (namespace, name), hpa in sorted(snapshot.hpas.items()):
        if all(owner.kind != JOB_SCALERS.kind for owner in hpa.metadata.owner_references):
            target = hpa.spec["scaleTargetRef"]
            kind = kind_for(group_of(target.get("apiVersion", "")), target["kind"])
            names[kind, namespace, target["name"]].append(name)
    return names


def _examine(
    snapshot: Snapshot, scaler: JobScaler, first: JobScaler, other_hpas: Sequence[str]
) -> Scalable | Refused:
    namespace, reference = scaler.metadata.namespace, scaler.spec.job_ref
    namesake = snapshot.hpas.get((namespace, scaler.hpa_name))
    hpa = namesake if namesake and namesake.metadata.is_owned_by(scaler.metadata.uid) else None
    kind = kind_of(reference)
    if kind is None:
        return Refused(scaler, hpa, refusals.unknown_kind(reference))
    if problem := snapshot.unreadable.get(kind):
        message = f"cannot watch {kind.resource.qualified_name}: {problem}"
        return Refused(scaler, hpa, Finding("JobUnreadable", message), blind=True)
    if kind not in snapshot.jobs:
        message = f"the cluster serves no {reference.kind} in {kind.resource.api_version}"
        return Refused(scaler, hpa, Finding("KindNotInstalled", f"{message}; install its CRD"))
    job = snapshot.jobs[kind].get((namespace, reference.name))
    if job is None:
        message = f"there is no {reference.kind} named {reference.name} in {namespace}"
        return Refused(scaler, hpa, Finding("JobNotFound", message))
    try:
        workload = read_workload(kind, job)
        finding = refusals.obstacle(workload) or _conflict(scaler, first, namesake is not hpa)
        if finding:
            return Refused(scaler, hpa, finding, workload.size)
        return _weigh(snapshot, scaler, hpa, workload, other_hpas)
    except ValueError as error:
        return Refused(scaler, hpa, Finding("InvalidJob", f"cannot read the job: {error}"))


def _conflict(scaler: JobScaler, first: JobScaler, name_is_taken: bool) -> Finding | None:
    if first is not scaler:
        name = first.metadata.name
        return Finding("OtherJobScaler", f"the JobScaler {name} already scales the job; delete one")
    if name_is_taken and not scaler.spec.dry_run:
        message = f"an HPA named {scaler.hpa_name} exists and is not this JobScaler's; delete it"
        return Finding("OtherHPA", message)
    return None


def _weigh(
    snapshot: Snapshot,
    scaler: JobScaler,
    hpa: Autoscaler | None,
    workload: Workload,
    other_hpas: Sequence[str],
) -> Scalable | Refused:
    hazards = list(refusals.hazards(workload, other_hpas))
    if hazards and not is_on(workload.metadata.annotations.get(ALLOW_UNSAFE)):
        override = f'To resize it anyway, annotate the job with {ALLOW_UNSAFE}: "true"'
        message = ". Also, ".join(hazard.message for hazard in hazards)
        finding = Finding(hazards[0].reason, f"{message}. {override}")
        return Refused(scaler, hpa, finding, workload.size)
    members = find_members(snapshot, workload)
    groups = [snapshot.gangs[key] for key in members.gangs]
    spec = scaler.spec
    floor = max(spec.min_replicas, workload.minimum or 0, gangs.gang_floor(workload, groups))
    if floor * len(workload.pods) > MOST_PODS:
        raise ValueError(f"its minimum of {floor} workers makes more than {MOST_PODS} pods")
    if workload.work_items is not None and max(floor, workload.size) >= workload.work_items:
        raise ValueError(
            f"keep parallelism and minReplicas under its {workload.work_items} completions, "
            "or its indexes would be taken for ranks and their number changed"
        )
    maximum = max(floor, min(spec.max_replicas, workload.maximum or spec.max_replicas))
    advice = None
    if any(gangs.follows_size(workload, group) for group in groups):
        advice = gangs.gang_advice(workload, floor, snapshot.priority_of_template)
    return Scalable(scaler, hpa, workload, members, floor, maximum, hazards, advice)
