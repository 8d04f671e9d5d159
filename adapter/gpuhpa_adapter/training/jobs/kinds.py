"""The kinds of job. To add one, add a row here and its resource to the controller's RBAC."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field

from gpuhpa_adapter.apitypes.resources import ResourceType, group_of
from gpuhpa_adapter.training.objects import Reference


class Layout(enum.Enum):
    """Where a spec keeps its pod templates."""

    # `template` and the count, side by side.
    SINGLE = enum.auto()
    # A map from role to `replicas` and `template`, of which `Worker` is scaled.
    ROLES = enum.auto()
    # A list of named tasks, each with `replicas` and `template`.
    TASKS = enum.auto()
    # `replicas` groups, each of a leader and its workers.
    GROUPS = enum.auto()


@dataclass(frozen=True, eq=False)
class Kind:
    resource: ResourceType
    has_scale: bool
    layout: Layout
    # The field of the spec that holds what `layout` describes. For SINGLE, that of the count.
    root: str
    # Of all its pods, with {name} for the job's. With none, `spec.selector` is used.
    job_labels: Mapping[str, str] = field(default_factory=dict)
    # Further labels of the pods whose load counts, with {role} for the scaled role's name.
    worker_labels: Mapping[str, str] = field(default_factory=dict)
    # Holds a worker's number. A shrink removes the highest or, without numbers, the newest.
    index_label: str = ""
    # The field of the spec without which a resize breaks the job.
    elastic_field: str = ""
    # What the operator assumes where the worker names none, if that makes a resize unsafe.
    restart_policy: str = ""
    # Whether `elasticPolicy.metrics` makes the operator create an HPA.
    makes_hpa: bool = False


_KUBEFLOW = "training.kubeflow.org/"
_KUBEFLOW_INDEX = f"{_KUBEFLOW}replica-index"
_KUBEFLOW_WORKER = {f"{_KUBEFLOW}replica-type": "worker"}
_LWS = "leaderworkerset.sigs.k8s.io/"


def _kubeflow_labels(operator: str) -> dict[str, str]:
    return {f"{_KUBEFLOW}job-name": "{name}", f"{_KUBEFLOW}operator-name": operator}


KINDS = (
    Kind(
        ResourceType("kubeflow.org/v1", "PyTorchJob", "pytorchjobs"),
        has_scale=True,
        layout=Layout.ROLES,
        root="pytorchReplicaSpecs",
        job_labels=_kubeflow_labels("pytorchjob-controller"),
        worker_labels=_KUBEFLOW_WORKER,
        index_label=_KUBEFLOW_INDEX,
        elastic_field="elasticPolicy",
        makes_hpa=True,
    ),
    Kind(
        ResourceType("kubeflow.org/v1", "PaddleJob", "paddlejobs"),
        has_scale=True,
        layout=Layout.ROLES,
        root="paddleReplicaSpecs",
        job_labels=_kubeflow_labels("paddlejob-controller"),
        worker_labels=_KUBEFLOW_WORKER,
        index_label=_KUBEFLOW_INDEX,
        elastic_field="elasticPolicy",
    ),
    Kind(
        ResourceType("kubeflow.org/v1", "TFJob", "tfjobs"),
        has_scale=False,
        layout=Layout.ROLES,
        root="tfReplicaSpecs",
        job_labels=_kubeflow_labels("tfjob-controller"),
        worker_labels=_KUBEFLOW_WORKER,
        index_label=_KUBEFLOW_INDEX,
        elastic_field="enableDynamicWorker",
        restart_policy="Never",
    ),
    Kind(
        ResourceType("kubeflow.org/v2beta1", "MPIJob", "mpijobs"),
        has_scale=False,
        layout=Layout.ROLES,
        root="mpiReplicaSpecs",
        job_labels=_kubeflow_labels("mpi-operator"),
        worker_labels={f"{_KUBEFLOW}job-role": "worker"},
        index_label=_KUBEFLOW_INDEX,
    ),
    Kind(
        ResourceType("batch.volcano.sh/v1alpha1", "Job", "jobs"),
        has_scale=False,
        layout=Layout.TASKS,
        root="tasks",
        job_labels={"volcano.sh/job-name": "{name}"},
        worker_labels={"volcano.sh/task-spec": "{role}"},
        index_label="volcano.sh/task-index",
    ),
    Kind(
        ResourceType("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkersets"),
        has_scale=True,
        layout=Layout.GROUPS,
        root="leaderWorkerTemplate",
        job_labels={f"{_LWS}name": "{name}"},
        worker_labels={f"{_LWS}worker-index": "0"},
        index_label=f"{_LWS}group-index",
    ),
    Kind(
        ResourceType("batch/v1", "Job", "jobs"),
        has_scale=False,
        layout=Layout.SINGLE,
        root="parallelism",
        index_label="batch.kubernetes.io/job-completion-index",
    ),
    Kind(
        ResourceType("apps/v1", "StatefulSet", "statefulsets"),
        has_scale=True,
        layout=Layout.SINGLE,
        root="replicas",
        index_label="apps.kubernetes.io/pod-index",
    ),
    Kind(
        ResourceType("apps/v1", "Deployment", "deployments"),
        has_scale=True,
        layout=Layout.SINGLE,
        root="replicas",
    ),
)

# By group and kind: why nothing can resize it.
NOT_RESIZABLE = {
    ("trainer.kubeflow.org", "TrainJob"): "a TrainJob's numNodes cannot change once it exists",
    ("jobset.x-k8s.io", "JobSet"): "a JobSet's replicas cannot change once it exists",
}

_BY_NAME = {(kind.resource.group, kind.resource.kind): kind for kind in KINDS}


def kind_for(group: str, kind: str) -> Kind | None:
    return _BY_NAME.get((group, kind))


def kind_of(reference: Reference) -> Kind | None:
    return kind_for(group_of(reference.api_version), reference.kind)
