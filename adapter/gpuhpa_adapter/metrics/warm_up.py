"""Which span of a GPU's readings a pod's age and first use allow."""

import msgspec

from gpuhpa_adapter.apitypes.absence import Absence, Cause
from gpuhpa_adapter.cluster.objects import Pod
from gpuhpa_adapter.metrics.parts import Part, Question, find_series, read_part
from gpuhpa_adapter.sources.reports import NodeReport
from gpuhpa_common.catalogue import DEFAULT_WINDOW, UTILIZATION
from gpuhpa_common.frame import DeviceInfo, Readings, Usage
from gpuhpa_common.wire import FrameError

# Timestamps are whole seconds, and a frame takes a moment to arrive.
_CLOCK_SLACK = 2.0
# Means this close together are within the HPA's own tolerance.
_LEVEL = 0.9

UNUSED = Absence(Cause.WARMING_UP, "it is warming up and has not used its GPU yet")
_RAMPING = Absence(
    Cause.WARMING_UP, "it is warming up and its load has not levelled", is_working=True
)
_INHERITED = Absence(
    Cause.WINDOW_FILLING, "its GPU's readings reach back to before this pod was created"
)


class Life(msgspec.Struct, frozen=True, gc=False):
    created_at: float
    running_for: float
    starting: bool

    def confine(self, part: Part | Absence) -> Part | Absence:
        """The kubelet names pods but gives no UID, so an older span may be a namesake's."""
        if isinstance(part, Part) and part.measured_at - part.span < self.created_at:
            part = _INHERITED
        if self.starting and isinstance(part, Absence) and part.cause is Cause.WINDOW_FILLING:
            return Absence(Cause.WARMING_UP, f"it is warming up: {part.detail}", is_working=True)
        return part


def life_of(question: Question, pod: Pod, report: NodeReport | None) -> Life:
    running_for = question.now - pod.created_at
    if pod.phase == "Pending" or running_for < 0:
        running_for = 0.0
    elif report and pod.started_on_node is not None:
        # Both times are the node's, so it does not matter how wrong its clock is.
        node_now = report.wall_time + question.now - report.built_at
        by_node = node_now - pod.started_on_node
        if -_CLOCK_SLACK < by_node < running_for:
            running_for = max(0.0, by_node)
    return Life(pod.created_at, running_for, running_for < question.warm_up)


def read_usage(
    question: Question, report: NodeReport, device: DeviceInfo, usage: Usage, life: Life
) -> Part | Absence:
    readings = report.readings_of(device) if usage.readings is None else usage.readings
    if usage.first_used_at is None:
        if life.starting and not device.problem:
            return UNUSED
    elif not device.problem:
        first_use = report.built_at - (report.monotonic_time - usage.first_used_at)
        started_at = question.now - life.running_for
        if first_use < max(life.created_at, started_at - _CLOCK_SLACK):
            # That use was a namesake's or an init container's, so this pod's own is not known.
            if life.starting and (doubt := _doubt_about_start(readings, question.options.window)):
                return doubt
        elif usage.since_first_use is not None and first_use < started_at + question.warm_up:
            readings = usage.since_first_use
    return life.confine(read_part(question, report, device, readings))


def _doubt_about_start(readings: Readings | bytes, window: int) -> Absence | None:
    """None if the GPU is in use and no longer mean shows an idle time before that use."""
    try:
        series = find_series(readings, UTILIZATION)
    except FrameError:
        return UNUSED
    longest = max(window, DEFAULT_WINDOW)
    loads = [mean.value for mean in series.means if mean.window <= longest] if series else []
    if not any(loads):
        return UNUSED
    return None if min(loads) >= _LEVEL * max(loads) else _RAMPING
