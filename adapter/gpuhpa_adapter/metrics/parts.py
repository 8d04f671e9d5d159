"""One GPU's part of a value: taken from a frame, checked, and combined with others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec

from gpuhpa_adapter.apitypes.absence import Absence, Cause
from gpuhpa_adapter.apitypes.metric_selector import MetricOptions
from gpuhpa_adapter.apitypes.values import Value
from gpuhpa_adapter.cluster.state import ClusterState
from gpuhpa_adapter.sources.reports import NodeReport
from gpuhpa_adapter.sources.store import ReadingStore
from gpuhpa_common.catalogue import SERIES_RANGES, Combine, Metric
from gpuhpa_common.durations import format_duration
from gpuhpa_common.frame import DeviceInfo, Readings, Series
from gpuhpa_common.wire import FrameError, pick_series, unpack_series

# Exporters' texts are shown to users, and stored in HPA conditions and Events.
_MAX_QUOTED = 300


@dataclass(frozen=True, slots=True)
class Question:
    """What is asked, when, and all that the answer may depend on."""

    metric: Metric
    options: MetricOptions
    now: float
    warm_up: float
    cluster: ClusterState
    store: ReadingStore
    count_discarded: Callable[[str], None]


class Part(Value, frozen=True, gc=False):
    device: str
    memory_total: int
    # One pod's share of the device. Shares add up; whole figures of one device count once.
    is_share: bool = False


def quoted(text: str) -> str:
    return "".join(filter(str.isprintable, text[:_MAX_QUOTED]))


def silence(question: Question, node: str) -> Absence | None:
    """Why the node's readings cannot be used at all, if they cannot."""
    store = question.store
    report = store.reports.get(node)
    if report and store.is_fresh(report, question.now):
        problem = report.layout.devices_problem
        return Absence(Cause.UNREADABLE, f"on node {node}, {quoted(problem)}") if problem else None
    problem = store.problems.get(node) or store.problems.get("")
    because = f" ({quoted(problem)})" if problem else ""
    if report is None:
        return Absence(Cause.NO_EXPORTER, f"no exporter on node {node} has been heard{because}")
    ago = format_duration(question.now - report.built_at)
    return Absence(Cause.STALE, f"the exporter on node {node} was last heard {ago} ago{because}")


def find_series(readings: Readings | bytes, name: str) -> Series | None:
    """Of a pod's hold or, still packed, of a device. Raises FrameError."""
    if isinstance(readings, bytes):
        return pick_series(readings, name)
    return unpack_series(readings[name]) if name in readings else None


def read_part(
    question: Question, report: NodeReport, device: DeviceInfo, readings: Readings | bytes
) -> Part | Absence:
    """`readings` are the device's own or those of a pod's hold on it."""
    metric = question.metric
    if device.problem:
        return _about(device, Cause.UNREADABLE, f"cannot be read: {quoted(device.problem)}")
    if metric.series is None:
        return Part(1, report.built_at, 0, device.id, 0)
    memory_total = device.memory_total or 0
    try:
        series = find_series(readings, metric.series)
        if series is None and pick_series(report.readings_of(device), metric.series):
            return _about(device, Cause.WINDOW_FILLING, "has no readings for this pod yet")
    except FrameError:
        return _discard(question, device, "corrupt")
    if series is None or (memory_total <= 0 and metric.combine is Combine.PERCENT_OF_MEMORY):
        return _unsupported(metric, device)
    measured_at = report.built_at - series.age
    if question.now - measured_at > question.store.max_age:
        question.count_discarded("stale")
        ago = format_duration(min(question.now - measured_at, 1e9))
        return _about(device, Cause.STALE, f"last gave a valid reading {ago} ago")
    window = question.options.window
    for mean in series.means:
        if mean.window == window:
            break
    else:
        return _filling(device, 0, window)
    low, high = SERIES_RANGES[metric.series]
    # Written so that NaN fails. The slack is for rounding in a mean of readings at the limit.
    in_range = low - 1e-6 <= mean.value <= high + 1e-6
    if not (in_range and series.age > -1 and mean.covered >= 0 and 0 <= mean.span < 1e6):
        return _discard(question, device, "out_of_range")
    if mean.covered * 2 < window:
        return _filling(device, mean.covered, window)
    if metric.combine is Combine.PERCENT_OF_MEMORY and mean.value > memory_total * 1.001:
        return _discard(question, device, "out_of_range")
    return Part(mean.value, measured_at, mean.span, device.id, memory_total)


def _about(device: DeviceInfo, cause: Cause, text: str) -> Absence:
    return Absence(cause, f"{quoted(device.id)} {text}")


def _unsupported(metric: Metric, device: DeviceInfo) -> Absence:
    reason = device.absent.get(metric.series or "")
    because = f": {quoted(reason)}" if reason else ""
    return _about(device, Cause.UNSUPPORTED, f"does not report {metric.name}{because}")


def _filling(device: DeviceInfo, covered: float, window: int) -> Absence:
    text = f"has readings for {covered:.1f}s of the {format_duration(window)} window and needs half"
    return _about(device, Cause.WINDOW_FILLING, text)


def _discard(question: Question, device: DeviceInfo, reason: str) -> Absence:
    question.count_discarded(reason)
    return _about(device, Cause.UNREADABLE, f"has a reading that is {reason.replace('_', ' ')}")


def by_device(metric: Metric, parts: Sequence[Part]) -> list[Part]:
    """One part for each device, so that no total counts a GPU twice."""
    merged: dict[str, Part] = {}
    for part in parts:
        other = merged.get(part.device)
        if other is None or (other.is_share and not part.is_share):
            merged[part.device] = part
        elif other.is_share:
            amount = other.amount + part.amount
            merged[part.device] = msgspec.structs.replace(
                other,
                # The driver does not promise that the processes' figures add up to the device's.
                amount=min(amount, 100) if metric.combine is Combine.MEAN else amount,
                measured_at=min(other.measured_at, part.measured_at),
            )
    return list(merged.values())


def combine(metric: Metric, parts: Sequence[Part]) -> Value:
    """`parts` are of distinct devices. The value is as old and as short as the worst of them."""
    how = metric.combine
    if len(parts) == 1 and how is not Combine.PERCENT_OF_MEMORY:
        return parts[0]
    amounts = [part.amount for part in parts]
    if how is Combine.MEAN:
        amount = sum(amounts) / len(amounts)
    elif how is Combine.MAX:
        amount = max(amounts)
    elif how is Combine.PERCENT_OF_MEMORY:
        amount = min(100, 100 * sum(amounts) / sum(part.memory_total for part in parts))
    else:
        amount = sum(amounts)
    return Value(amount, min(part.measured_at for part in parts), min(part.span for part in parts))
