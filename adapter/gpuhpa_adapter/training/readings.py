"""From the custom metrics API's values for pods to one job's load."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from gpuhpa_adapter.training.cluster.pods import Pod
from gpuhpa_adapter.training.planner.view import Load
from gpuhpa_common.catalogue import POWER_WATTS, SM_ACTIVITY, UTILIZATION

QUORUM = 0.8


@dataclass(frozen=True, slots=True)
class Reading:
    # By metric, then by pod name.
    values: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    # Why the JobScaler's own metric has no values.
    problem: str | None = None


def job_load(reading: Reading, metric: str, pods: Sequence[Pod]) -> Load | str:
    """The load of the running `pods`, or why there is none."""

    def mean(name: str) -> float | None:
        values = reading.values.get(name, {})
        known = [values[pod.name] for pod in pods if pod.name in values]
        return fmean(known) if known and len(known) >= QUORUM * len(pods) else None

    if not pods:
        return "no worker is running"
    value = mean(metric)
    if value is None:
        reporting = sum(pod.name in reading.values.get(metric, {}) for pod in pods)
        return reading.problem or f"only {reporting} of {len(pods)} running workers have {metric}"
    watts, gpus = mean(POWER_WATTS), max(1.0, fmean(pod.footprint.gpus for pod in pods))
    return Load(value, mean(UTILIZATION), mean(SM_ACTIVITY), watts and watts / gpus)
