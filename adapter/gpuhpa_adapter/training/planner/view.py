"""The planner's input: one view of the cluster, as plain data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpuhpa_adapter.apitypes.selectors import Selector
from gpuhpa_adapter.cluster.objects import is_gpu_resource

# Amounts by resource name. CPU is in thousandths, everything else in whole units.
Resources = Mapping[str, int]


def gpus_in(resources: Resources) -> int:
    """Whole GPUs, time slices and MIG instances each count as one."""
    return sum(amount for name, amount in resources.items() if is_gpu_resource(name))


@dataclass(frozen=True, slots=True)
class Taint:
    key: str
    value: str = ""
    effect: str = "NoSchedule"


@dataclass(frozen=True, slots=True)
class Toleration:
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or self.value == taint.value)
        )


@dataclass(frozen=True, slots=True)
class Placement:
    """Which nodes a pod may run on."""

    selector: Selector = field(default_factory=Selector)
    # Required node affinity: if there are any terms, one of them must match too.
    terms: tuple[Selector, ...] = ()
    tolerations: tuple[Toleration, ...] = ()


@dataclass(frozen=True, slots=True)
class PodShape:
    requests: Resources
    placement: Placement = field(default_factory=Placement)
    # What one more such pod costs, by the key of each quota that covers it.
    charges: Mapping[str, Resources] = field(default_factory=dict)
    # A node label of which no two of these pods may share a value.
    spread_by: str | None = None


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    # Allocatable, less every pod on it that is not terminating. Placed workers are deducted.
    free: Resources
    # The part of `free` that terminating pods still hold.
    leaving: Resources = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    # Only those that bar scheduling, a cordon included.
    taints: tuple[Taint, ...] = ()


@dataclass(frozen=True, slots=True)
class Quota:
    """`free` and `leaving` are as for a node, and name only what the quota limits."""

    key: str
    free: Resources
    leaving: Resources = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Waiting:
    """Work that no JobScaler governs and that has no node yet. Its pods start together or not."""

    key: str
    priority: int
    pods: Sequence[PodShape]


@dataclass(frozen=True, slots=True)
class Load:
    """Fresh means over a job's workers."""

    # Of the JobScaler's own metric.
    value: float
    # These three tell a hang from work.
    utilization: float | None = None
    sm_activity: float | None = None
    watts_per_gpu: float | None = None


@dataclass(frozen=True, slots=True)
class Job:
    key: str
    floor: int
    maximum: int
    target: float
    # The worker count in its spec.
    size: int
    # The pods that make up one worker: one, but for a LeaderWorkerSet's groups.
    worker: Sequence[PodShape]
    # For each scheduled worker that is not terminating, its pods' nodes. A shrink takes the last.
    placed: Sequence[Sequence[str]]
    # How many of those are past Pending.
    started: int
    # None when it is missing or stale.
    load: Load | None
    priority: int = 0
    # Launchers and masters that have no node yet.
    companions: Sequence[PodShape] = ()


@dataclass(frozen=True, slots=True)
class Cluster:
    nodes: Sequence[Node]
    # Ties go to the earlier job, so keep the order from pass to pass.
    jobs: Sequence[Job]
    waiting: Sequence[Waiting] = ()
    quotas: Sequence[Quota] = ()
