"""What Kubeflow's operators would make of a job. An MPIJob's launcher is a plain pod here."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from gpuhpa_sandbox.objects import Pod
from gpuhpa_sandbox.operators.job import Job, JobObject, Member, Role, as_selector, count_labelled
from gpuhpa_sandbox.operators.kinds import JobKind

_PREFIX = "training.kubeflow.org/"


class _ElasticPolicy(msgspec.Struct, rename="camel"):
    min_replicas: int | None = None
    max_replicas: int | None = None
    metrics: list[dict[str, Any]] = []


class _RunPolicy(msgspec.Struct):
    suspend: bool = False


class KubeflowJob(Job):
    def __init__(self, kind: JobKind, source: JobObject) -> None:
        super().__init__(kind, source)
        spec = source.spec
        self._roles = msgspec.convert(spec.get(kind.replica_specs), dict[str, Role])
        self._elastic = msgspec.convert(spec.get("elasticPolicy", {}), _ElasticPolicy)
        self._suspended = msgspec.convert(spec.get("runPolicy", {}), _RunPolicy).suspend

    def _members(self) -> Iterator[Member]:
        for name, role in self._roles.items():
            for index in range(0 if self._suspended else role.replicas):
                labels = {**self._labels(name), f"{_PREFIX}replica-index": str(index)}
                yield f"{name.lower()}-{index}", role.template, labels

    def new_status(self, running: Sequence[Pod]) -> dict[str, Any]:
        statuses: dict[str, Any] = {}
        for role in self._roles:
            statuses[role] = {"active": count_labelled(running, self._labels(role))}
            if self._kind.has_scale:
                statuses[role]["selector"] = as_selector(self._labels(role))
        return {"replicaStatuses": statuses}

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

    def _labels(self, role: str) -> dict[str, str]:
        return {
            f"{_PREFIX}job-name": self.metadata.name,
            f"{_PREFIX}operator-name": self._kind.operator_name,
            self._kind.role_label: role.lower(),
        }
