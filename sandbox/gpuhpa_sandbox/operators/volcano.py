"""What Volcano's job controller would make of a job. There is no PodGroup and no queue."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from gpuhpa_sandbox.objects import Pod
from gpuhpa_sandbox.operators.job import Job, JobObject, Member, Role
from gpuhpa_sandbox.operators.kinds import JobKind


class VolcanoJob(Job):
    def __init__(self, kind: JobKind, source: JobObject) -> None:
        super().__init__(kind, source)
        self._tasks = msgspec.convert(source.spec.get(kind.replica_specs), list[Role])

    def _members(self) -> Iterator[Member]:
        for task in self._tasks:
            for index in range(task.replicas):
                labels = {
                    "volcano.sh/job-name": self.metadata.name,
                    "volcano.sh/task-spec": task.name,
                    "volcano.sh/task-index": str(index),
                }
                yield f"{task.name}-{index}", task.template, labels

    def new_status(self, running: Sequence[Pod]) -> dict[str, Any]:
        return {"running": len(running)}
