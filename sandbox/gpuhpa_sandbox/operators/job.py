"""What Kubeflow's operator would make of one job. No I/O."""

from collections.abc import Sequence
from typing import Any

import msgspec

from gpuhpa_sandbox.objects import Metadata, Pod
from gpuhpa_sandbox.operators.kinds import JobKind

_PREFIX = "training.kubeflow.org/"


class JobObject(msgspec.Struct):
    metadata: Metadata
    spec: dict[str, Any] = {}
    status: dict[str, Any] = {}


class _TemplateMetadata(msgspec.Struct):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _Template(msgspec.Struct):
    spec: dict[str, Any]
    metadata: _TemplateMetadata = msgspec.field(default_factory=_TemplateMetadata)


class _Role(msgspec.Struct):
    template: _Template
    replicas: int = 1


class _ElasticPolicy(msgspec.Struct, rename="camel"):
    min_replicas: int | None = None
    max_replicas: int | None = None
    metrics: list[dict[str, Any]] = []


class _RunPolicy(msgspec.Struct):
    suspend: bool = False


class Job:
    """Raises msgspec.ValidationError for a spec that the real CRD would have refused."""

    def __init__(self, kind: JobKind, source: JobObject) -> None:
        spec = source.spec
        self._kind = kind
        self.metadata = source.metadata
        self.status = source.status
        self._roles = msgspec.convert(spec.get(kind.replica_specs), dict[str, _Role])
        self._elastic = msgspec.convert(spec.get("elasticPolicy", {}), _ElasticPolicy)
        self._suspended = msgspec.convert(spec.get("runPolicy", {}), _RunPolicy).suspend

    @property
    def is_over(self) -> bool:
        conditions = self.status.get("conditions") or []
        return bool(self.metadata.deletion_timestamp) or any(
            c["type"] in ("Succeeded", "Failed") and c["status"] == "True" for c in conditions
        )

    def pods(self) -> dict[str, dict[str, Any]]:
        """By name. Indices count from 0, so a shrink removes the highest."""
        if self._suspended:
            return {}
        pods = (
            self._pod(role, index)
            for role, spec in self._roles.items()
            for index in range(spec.replicas)
        )
        return {pod["metadata"]["name"]: pod for pod in pods}

    def replica_statuses(self, pods: Sequence[Pod]) -> dict[str, Any]:
        running = [
            pod.metadata.labels.get(self._kind.role_label)
            for pod in pods
            if pod.status.phase == "Running" and not pod.metadata.deletion_timestamp
        ]
        statuses: dict[str, Any] = {}
        for role in self._roles:
            statuses[role] = {"active": running.count(role.lower())}
            if self._kind.has_scale:
                terms = (f"{key}={value}" for key, value in self._labels(role).items())
                statuses[role]["selector"] = ",".join(terms)
        return statuses

    def hpa(self) -> dict[str, Any] | None:
        elastic = self._elastic
        if not (self._kind.makes_hpa and elastic.metrics) or self._suspended:
            return None
        workers = self._roles["Worker"].replicas if "Worker" in self._roles else 1
        return {
            "apiVersion": "autoscaling/v2",
            "kind": "HorizontalPodAutoscaler",
            "metadata": {"name": self.metadata.name, "ownerReferences": [self._as_owner()]},
            "spec": {
                "scaleTargetRef": self._reference(),
                # As in the real operator, one bound alone pins the size.
                "minReplicas": elastic.min_replicas or elastic.max_replicas or workers,
                "maxReplicas": elastic.max_replicas or elastic.min_replicas or workers,
                "metrics": elastic.metrics,
            },
        }

    def _pod(self, role: str, index: int) -> dict[str, Any]:
        template = self._roles[role].template
        labels = {
            **template.metadata.labels,
            **self._labels(role),
            f"{_PREFIX}replica-index": str(index),
        }
        return {
            "metadata": {
                "name": f"{self.metadata.name}-{role.lower()}-{index}",
                "labels": labels,
                "annotations": template.metadata.annotations,
                "ownerReferences": [self._as_owner()],
            },
            "spec": template.spec,
        }

    def _labels(self, role: str) -> dict[str, str]:
        return {
            f"{_PREFIX}job-name": self.metadata.name,
            f"{_PREFIX}operator-name": self._kind.operator_name,
            self._kind.role_label: role.lower(),
        }

    def _reference(self) -> dict[str, str]:
        kind = self._kind
        return {"apiVersion": kind.api_version, "kind": kind.kind, "name": self.metadata.name}

    def _as_owner(self) -> dict[str, Any]:
        return {**self._reference(), "uid": self.metadata.uid, "controller": True}
