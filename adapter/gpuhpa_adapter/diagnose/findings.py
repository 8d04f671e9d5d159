"""What explain and doctor report. The names here appear in JSON output, so they are public."""

import enum
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gpuhpa_adapter.diagnose.files.fields import FieldPath


class Severity(enum.StrEnum):
    BLOCKING = "blocking"
    WARNING = "warning"
    NOTE = "note"


class Code(enum.StrEnum):
    # The spec
    INVALID_SPEC = "InvalidSpec"
    TARGET_UNREACHABLE = "TargetUnreachable"
    TARGET_BARELY_REACHABLE = "TargetBarelyReachable"
    TARGET_IS_FRACTION = "TargetIsFraction"
    MEAN_DIVIDED_TWICE = "MeanDividedTwice"
    UNKNOWN_METRIC = "UnknownMetric"
    GPU_AS_RESOURCE = "GPUAsResource"
    BAD_METRIC_SELECTOR = "BadMetricSelector"
    FIXED_SIZE = "FixedSize"
    # The scale target
    TARGET_NOT_FOUND = "TargetNotFound"
    NO_SCALE_SUBRESOURCE = "NoScaleSubresource"
    EMPTY_SELECTOR = "EmptySelector"
    SEVERAL_AUTOSCALERS = "SeveralAutoscalers"
    SYNCHRONOUS_TRAINING = "SynchronousTraining"
    JOB_REFUSED = "JobRefused"
    JOB_CONDITION = "JobCondition"
    DRY_RUN = "DryRun"
    # Pods and room for them
    NO_PODS = "NoPods"
    NO_GPU_REQUEST = "NoGPURequest"
    WAITING_FOR_GPU = "WaitingForGPU"
    MISSING_VALUES = "MissingValues"
    MAX_BEYOND_CAPACITY = "MaxBeyondCapacity"
    MAX_BEYOND_QUOTA = "MaxBeyondQuota"
    # The decision
    METRIC_FAILING = "MetricFailing"
    WITHIN_TOLERANCE = "WithinTolerance"
    HELD_BY_ABSENT_PODS = "HeldByAbsentPods"
    HELD_BY_OTHER_METRIC = "HeldByOtherMetric"
    STABILIZING = "Stabilizing"
    RATE_LIMITED = "RateLimited"
    AT_MINIMUM = "AtMinimum"
    AT_MAXIMUM = "AtMaximum"
    SCALED_TO_ZERO = "ScaledToZero"
    CONTROLLER_FAILING = "ControllerFailing"
    # The install
    API_NOT_REGISTERED = "APINotRegistered"
    API_UNAVAILABLE = "APIUnavailable"
    API_OWNED_BY_OTHER = "APIOwnedByOther"
    REQUEST_FAILING = "RequestFailing"
    CERTIFICATE_INVALID = "CertificateInvalid"
    CERTIFICATE_EXPIRING = "CertificateExpiring"
    TLS_UNVERIFIED = "TLSUnverified"
    MISSING_PERMISSION = "MissingPermission"
    NO_GPU_NODES = "NoGPUNodes"
    NO_EXPORTER = "NoExporter"
    STALE_NODE = "StaleNode"
    UNREADABLE_NODE = "UnreadableNode"
    DUPLICATE_GPU = "DuplicateGPU"


@dataclass(frozen=True, slots=True)
class Finding:
    severity: Severity
    code: Code
    message: str
    fix: str = ""
    # The field at fault, which gives a manifest's finding its line.
    path: FieldPath = ()

    def to_json(self) -> dict[str, object]:
        return {
            "severity": self.severity,
            "code": self.code,
            "message": self.message,
            "fix": self.fix,
        }


def blocking(code: Code, message: str, fix: str, path: FieldPath = ()) -> Finding:
    return Finding(Severity.BLOCKING, code, message, fix, path)


def warning(code: Code, message: str, fix: str, path: FieldPath = ()) -> Finding:
    return Finding(Severity.WARNING, code, message, fix, path)


def note(code: Code, message: str, fix: str = "") -> Finding:
    return Finding(Severity.NOTE, code, message, fix)


def blocks(findings: Iterable[Finding]) -> bool:
    return any(finding.severity is Severity.BLOCKING for finding in findings)


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: list(Severity).index(finding.severity))


class Status(enum.StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True, slots=True)
class Check:
    """One link of the chain from a GPU to a replica count."""

    name: str
    detail: str
    findings: Sequence[Finding] = ()
    skipped: bool = False
    # For a failure whose cause is another check's finding.
    failed: bool = False

    @property
    def status(self) -> Status:
        if self.failed or blocks(self.findings):
            return Status.FAILED
        if any(finding.severity is Severity.WARNING for finding in self.findings):
            return Status.WARNING
        return Status.SKIPPED if self.skipped else Status.OK

    def to_json(self) -> dict[str, object]:
        return {"name": self.name, "status": self.status, "detail": self.detail}


def findings_of(checks: Iterable[Check]) -> list[Finding]:
    return [finding for check in checks for finding in check.findings]
