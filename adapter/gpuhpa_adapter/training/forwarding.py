"""Keeps a job without /scale in step with its JobScaler's `spec.replicas`."""

from typing import Any

from gpuhpa_adapter.training.jobs.workload import Workload
from gpuhpa_adapter.training.scaler import ScalerStatus
from gpuhpa_adapter.training.subjects import Scalable


def agreed_size(subject: Scalable, bounds: ScalerStatus) -> int:
    """What both should say. `status.replicas` is what they last agreed on, so whichever differs
    from it has changed. That holds after a crash between any two writes."""
    scaler, size = subject.scaler, subject.workload.size
    asked, last = scaler.spec.replicas, scaler.status
    same_job = last.memory is not None and last.memory.get("job") == subject.workload.metadata.uid
    if asked is None or asked == last.replicas or subject.hpa is None or not same_job:
        return size
    # The bounds may have moved since the HPA wrote it, and `kubectl scale` knows of none.
    return min(max(asked, min(subject.floor, size)), max(bounds.ceiling or size, size))


def resize_patch(workload: Workload, size: int) -> list[dict[str, Any]]:
    """A JSON patch, which fails if the job is no longer as it was read."""
    metadata = workload.metadata
    return [
        {"op": "test", "path": "/metadata/uid", "value": metadata.uid},
        {"op": "test", "path": "/metadata/generation", "value": metadata.generation},
        *({"op": "add", "path": path, "value": size} for path in workload.count_paths),
    ]
