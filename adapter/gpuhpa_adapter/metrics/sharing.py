"""Whether a device's figure holds another pod's load too."""

from gpuhpa_adapter.apitypes.absence import Absence, Cause
from gpuhpa_adapter.metrics.parts import Question, quoted
from gpuhpa_adapter.sources.reports import NodeReport
from gpuhpa_common.durations import format_duration
from gpuhpa_common.frame import Holding


def sharing_of(
    question: Question, report: NodeReport, holding: Holding, within: float
) -> Absence | None:
    """How the device was shared in the last `within` seconds; None if the pod had it alone."""
    device = holding.device
    if device in question.store.duplicates:
        for other in question.store.also_reporting(device, report.node, question.now):
            if any(_is_live(question, other, h) for h in other.layout.by_device.get(device, ())):
                text = f"a pod on node {other.node} holds the very same {quoted(device)}"
                return Absence(Cause.DUPLICATE_GPU, text)
    shared_age = holding.shared_age
    if shared_age is not None and 0 < shared_age < within:
        ago = format_duration(shared_age)
        return Absence(Cause.SHARED, f"it shared {quoted(device)} until {ago} ago")
    if shared_age == 0 or _has_live_rival(question, report, holding):
        return Absence(Cause.SHARED, f"it shares {quoted(device)} with other pods")
    return None


def _has_live_rival(question: Question, report: NodeReport, holding: Holding) -> bool:
    # Kubelets before 1.34 go on listing finished pods with the GPUs that they had.
    for other in report.layout.by_device[holding.device]:
        if other is not holding:
            same_pod = (other.namespace, other.pod) == (holding.namespace, holding.pod)
            if not same_pod and _is_live(question, report, other):
                return True
    return False


def _is_live(question: Question, report: NodeReport, holding: Holding) -> bool:
    pod = question.cluster.pods.get(holding.namespace, holding.pod)
    return pod is not None and pod.node == report.node and not pod.finished
