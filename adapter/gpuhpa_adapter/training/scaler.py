"""The JobScaler resource, and the labels and annotations that go with it."""

from pathlib import Path
from typing import Any

from gpuhpa_adapter.apitypes.resources import ResourceType
from gpuhpa_adapter.training.objects import Object, Reference, Wire
from gpuhpa_common.catalogue import SM_ACTIVITY, UTILIZATION

JOB_SCALERS = ResourceType("gpuhpa.dev/v1alpha1", "JobScaler", "jobscalers")
AUTOSCALERS = ResourceType("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")
CRD_FILE = Path(__file__).with_name("jobscaler-crd.yaml")

AUTOSCALE_LABEL = "gpuhpa.dev/autoscale"
ALLOW_UNSAFE = "gpuhpa.dev/allow-unsafe-resize"
SCALING_METRICS = (UTILIZATION, SM_ACTIVITY)
DEFAULT_TARGET = 70


class ScalerSpec(Wire, frozen=True):
    job_ref: Reference
    max_replicas: int
    min_replicas: int = 1
    metric: str = UTILIZATION
    target: float = DEFAULT_TARGET
    dry_run: bool = False
    # The HPA's handle on a job that has no /scale.
    replicas: int | None = None


class Condition(Wire, frozen=True):
    type: str
    status: str
    reason: str
    message: str = ""
    last_transition_time: str = ""


class ScalerStatus(Wire, frozen=True, omit_defaults=True):
    observed_generation: int | None = None
    # The job's worker count.
    replicas: int | None = None
    selector: str | None = None
    load: int | None = None
    floor: int | None = None
    ceiling: int | None = None
    reason: str = ""
    conditions: tuple[Condition, ...] = ()
    memory: dict[str, Any] | None = None

    def condition(self, kind: str) -> Condition | None:
        return next((each for each in self.conditions if each.type == kind), None)


class JobScaler(Object, frozen=True, kw_only=True):
    spec: ScalerSpec
    status: ScalerStatus = ScalerStatus()

    @property
    def hpa_name(self) -> str:
        """Not its own name, which is often the job's, which PyTorchJob's operator gives its HPA."""
        return f"{self.metadata.name[:243]}-jobscaler"

    @property
    def reference(self) -> Reference:
        metadata = self.metadata
        return Reference(JOB_SCALERS.kind, metadata.name, JOB_SCALERS.api_version, metadata.uid)
