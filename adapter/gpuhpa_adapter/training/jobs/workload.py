"""Reads a job of any kind into one form."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec

from gpuhpa_adapter.apitypes.selectors import Selector, selector_from_object
from gpuhpa_adapter.training.footprint import footprint
from gpuhpa_adapter.training.jobs.kinds import Kind, Layout
from gpuhpa_adapter.training.objects import JobObject, Metadata, PodTemplate, Reference, Wire

# The planner goes pod by pod, so a mistyped count must not reach it.
MOST_PODS = 100_000
_Count = Annotated[int, msgspec.Meta(ge=0, le=MOST_PODS)]

_ENDED = {"Succeeded", "Failed", "Complete", "SuccessCriteriaMet", "FailureTarget"}
_VOLCANO_ENDED = {"Completing", "Completed", "Terminating", "Terminated", "Failed"}
_VOLCANO_SUSPENDED = {"Aborting", "Aborted"}


class Role(Wire, frozen=True):
    template: PodTemplate
    name: str = "worker"
    replicas: _Count = 1
    restart_policy: str = ""
    min_available: int = 0


class _Group(Wire, frozen=True):
    worker_template: PodTemplate
    leader_template: PodTemplate | None = None
    size: _Count = 1


class _ElasticPolicy(Wire, frozen=True):
    min_replicas: int | None = None
    max_replicas: int | None = None
    metrics: tuple[Wire, ...] = ()


class _SchedulingPolicy(Wire, frozen=True):
    min_available: int | None = None
    priority_class: str = ""


class _RunPolicy(Wire, frozen=True):
    suspend: bool = False
    managed_by: str = ""
    scheduling_policy: _SchedulingPolicy = _SchedulingPolicy()


class _Settings(_RunPolicy, frozen=True):
    """Kubeflow keeps under `runPolicy` what other kinds keep at the top of the spec."""

    run_policy: _RunPolicy = _RunPolicy()
    elastic_policy: _ElasticPolicy = _ElasticPolicy()
    min_available: int | None = None
    priority_class_name: str = ""


@dataclass(frozen=True, slots=True)
class Workload:
    kind: Kind
    metadata: Metadata
    worker: Role
    # One worker's pods. The first is the one whose load counts.
    pods: tuple[PodTemplate, ...]
    # Launchers, masters and the like, which are never scaled.
    companions: tuple[Role, ...]
    # JSON pointers to the worker count.
    count_paths: tuple[str, ...]
    # Selects all its pods.
    pod_selector: Selector
    # Selects the pods whose load counts.
    selector: Selector
    is_elastic: bool
    minimum: int | None
    maximum: int | None
    # The length of an Indexed Job's list of work, where its indexes are not ranks.
    work_items: int | None
    # An explicit gang size, companions included.
    min_available: int | None
    priority_class: str
    managed_by: str
    makes_hpa: bool
    suspended: bool
    finished: bool

    @property
    def size(self) -> int:
        return self.worker.replicas

    @property
    def restart_policy(self) -> str:
        worker = self.worker
        named = worker.restart_policy or worker.template.spec.restart_policy
        return named or self.kind.restart_policy

    @property
    def reference(self) -> Reference:
        return reference_to(self.kind, self.metadata)


def reference_to(kind: Kind, metadata: Metadata) -> Reference:
    return Reference(kind.resource.kind, metadata.name, kind.resource.api_version, metadata.uid)


def read_workload(kind: Kind, job: JobObject) -> Workload:
    """Raises ValueError, saying what is wrong, for a job whose workers cannot be told."""
    spec = msgspec.json.decode(job.spec, type=dict[str, Any])
    status = msgspec.json.decode(job.status, type=dict[str, Any] | None) or {}
    settings = msgspec.convert(spec, _Settings)
    run, elastic = settings.run_policy, settings.elastic_policy
    worker, pods, companions, count_path = _READERS[kind.layout](kind.root, spec)
    if sum(role.replicas for role in companions) > MOST_PODS:
        raise ValueError(f"it has more than {MOST_PODS} pods besides its workers")
    count_paths: tuple[str, ...] = (count_path,)
    # Given only one bound, Kubeflow uses it for both.
    minimum = elastic.min_replicas or elastic.max_replicas
    maximum = elastic.max_replicas or elastic.min_replicas
    pinned = kind.elastic_field == "elasticPolicy" and minimum == maximum
    indexed = spec.get("completionMode") == "Indexed"
    ranked = indexed and spec.get("completions") == worker.replicas
    if ranked:
        # Here each index is a rank, and Kubernetes lets the two change only together.
        count_paths += ("/spec/completions",)
    elif "completions" in spec:
        # At parallelism = completions, its list of work would be taken for ranks and cut short.
        maximum = max(1, spec["completions"] - indexed)
    # Once a rank has ended, a shrink would remove those that have not.
    winding_up = ranked and bool(status.get("succeeded"))
    phase = (status.get("state") or {}).get("phase")
    pod_selector = _select(kind.job_labels, job, worker, spec.get("selector") or {})
    selector = pod_selector.requirements + _select(kind.worker_labels, job, worker, {}).requirements
    return Workload(
        kind=kind,
        metadata=job.metadata,
        worker=worker,
        pods=pods,
        companions=companions,
        count_paths=count_paths,
        pod_selector=pod_selector,
        selector=Selector(selector),
        is_elastic=not kind.elastic_field or (bool(spec.get(kind.elastic_field)) and not pinned),
        minimum=minimum,
        maximum=maximum,
        work_items=spec.get("completions") if indexed and not ranked else None,
        min_available=run.scheduling_policy.min_available or settings.min_available,
        priority_class=run.scheduling_policy.priority_class or settings.priority_class_name,
        managed_by=run.managed_by or settings.managed_by,
        makes_hpa=kind.makes_hpa and bool(elastic.metrics),
        suspended=run.suspend or settings.suspend or phase in _VOLCANO_SUSPENDED,
        finished=_has_ended(status) or phase in _VOLCANO_ENDED or winding_up,
    )


def _select(
    labels: Mapping[str, str], job: JobObject, worker: Role, otherwise: Mapping[str, Any]
) -> Selector:
    name, role = job.metadata.name, worker.name
    filled = {key: value.format(name=name, role=role) for key, value in labels.items()}
    return selector_from_object({"matchLabels": filled} if filled else otherwise)


def _has_ended(status: Mapping[str, Any]) -> bool:
    conditions = status.get("conditions") or ()
    return any(each.get("type") in _ENDED and each.get("status") == "True" for each in conditions)


# The scaled role, one worker's pods, the other roles and the pointer to the count.
_Parts = tuple[Role, tuple[PodTemplate, ...], tuple[Role, ...], str]


def _read_single(count: str, spec: Mapping[str, Any]) -> _Parts:
    role = msgspec.convert({"template": spec.get("template"), "replicas": spec.get(count, 1)}, Role)
    return role, (role.template,), (), f"/spec/{count}"


def _read_roles(root: str, spec: Mapping[str, Any]) -> _Parts:
    roles = msgspec.convert(spec.get(root) or {}, dict[str, Role])
    named = {name: msgspec.structs.replace(role, name=name.lower()) for name, role in roles.items()}
    if "Worker" not in named:
        raise ValueError(f"spec.{root} has no Worker")
    worker = named.pop("Worker")
    return worker, (worker.template,), tuple(named.values()), f"/spec/{root}/Worker/replicas"


def _read_tasks(root: str, spec: Mapping[str, Any]) -> _Parts:
    listed = msgspec.convert(spec.get(root) or [], list[dict[str, Any]])
    # Volcano leaves out a count of 0.
    tasks = msgspec.convert([{"replicas": 0} | task for task in listed], list[Role])
    choices = (
        [task for task in tasks if task.name == "worker"]
        or [task for task in tasks if footprint(task.template.spec).gpus]
        or tasks
    )
    if len(choices) != 1:
        raise ValueError("it is not clear which task to scale; name that task `worker`")
    worker, index = choices[0], tasks.index(choices[0])
    del tasks[index]
    return worker, (worker.template,), tuple(tasks), f"/spec/{root}/{index}/replicas"


def _read_groups(root: str, spec: Mapping[str, Any]) -> _Parts:
    group = msgspec.convert(spec.get(root), _Group)
    leader = group.leader_template or group.worker_template
    pods = (leader, *[group.worker_template] * (group.size - 1))
    return Role(leader, replicas=spec.get("replicas", 1)), pods, (), "/spec/replicas"


_READERS = {
    Layout.SINGLE: _read_single,
    Layout.ROLES: _read_roles,
    Layout.TASKS: _read_tasks,
    Layout.GROUPS: _read_groups,
}
