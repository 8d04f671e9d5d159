"""The pods of a LeaderWorkerSet, without the StatefulSets that its real controller puts between."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from gpuhpa_sandbox.objects import Pod
from gpuhpa_sandbox.operators.job import (
    Job,
    JobObject,
    Member,
    Template,
    as_selector,
    count_labelled,
)
from gpuhpa_sandbox.operators.kinds import JobKind

_PREFIX = "leaderworkerset.sigs.k8s.io/"


class _Group(msgspec.Struct, rename="camel"):
    worker_template: Template
    leader_template: Template | None = None
    size: int = 1


class LeaderWorkerSet(Job):
    def __init__(self, kind: JobKind, source: JobObject) -> None:
        super().__init__(kind, source)
        self._group = msgspec.convert(source.spec.get(kind.replica_specs), _Group)
        self._replicas = msgspec.convert(source.spec.get("replicas", 1), int)

    def _members(self) -> Iterator[Member]:
        worker, leader = self._group.worker_template, self._group.leader_template
        for group in range(self._replicas):
            for index in range(self._group.size):
                labels = {**self._labels(index), f"{_PREFIX}group-index": str(group)}
                if index == 0:
                    yield str(group), leader or worker, labels
                else:
                    yield f"{group}-{index}", worker, labels

    def new_status(self, running: Sequence[Pod]) -> dict[str, Any]:
        leaders = self._labels(0)
        return {
            "replicas": count_labelled(running, leaders),
            "hpaPodSelector": as_selector(leaders),
        }

    def _labels(self, index: int) -> dict[str, str]:
        return {f"{_PREFIX}name": self.metadata.name, f"{_PREFIX}worker-index": str(index)}
