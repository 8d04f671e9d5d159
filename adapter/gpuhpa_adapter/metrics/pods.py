"""A pod's value: which of its node's readings are truly its own."""

import msgspec

from gpuhpa_adapter.apitypes.absence import Absence, Cause
from gpuhpa_adapter.apitypes.values import Value
from gpuhpa_adapter.cluster.objects import Pod
from gpuhpa_adapter.metrics.parts import (
    Part,
    Question,
    by_device,
    combine,
    quoted,
    read_part,
    silence,
)
from gpuhpa_adapter.metrics.settled import has_short_cut, note_if_settled, settled_parts
from gpuhpa_adapter.metrics.sharing import sharing_of
from gpuhpa_adapter.metrics.warm_up import UNUSED, Life, life_of, read_usage
from gpuhpa_adapter.sources.reports import NodeReport
from gpuhpa_common.catalogue import BOARD_SERIES
from gpuhpa_common.frame import DeviceInfo, Holding

_USE_DEVICE_SCOPE = "scope=device in the metric selector gives the whole device's figure"


class PodValue(msgspec.Struct, gc=False):
    name: str
    value: Value
    parts: list[Part]
    # With no new frame, it stands until then.
    expires_at: float


def pod_values(
    question: Question, pods: list[Pod]
) -> tuple[list[PodValue], list[tuple[Pod, Absence]]]:
    """Each value is worked out once a frame, however often it is asked for."""
    values, absences = [], []
    reports, now, options = question.store.reports, question.now, question.options
    asked = f"{question.metric.name} {options.window} {options.whole_device} {options.container!r}"
    evaluate = _pod_value_by_short_cut if has_short_cut(question) else _pod_value
    for pod in pods:
        report, key = reports.get(pod.node), (pod, asked)
        known = report.memo.get(key) if report else None
        if known is None or known.expires_at < now:
            known = evaluate(question, pod, report)
            if isinstance(known, Absence):
                absences.append((pod, known))
                continue
            if report:
                report.memo[key] = known
        values.append(known)
    return values, absences


def holdings_of(question: Question, pod: Pod, report: NodeReport | None) -> list[Holding]:
    """Only the pod's own node is asked, so no exporter can speak for another's pods."""
    holdings = report.layout.by_pod.get((pod.namespace, pod.name), []) if report else []
    container = question.options.container
    return holdings if container is None else [h for h in holdings if container in h.containers]


def _pod_value_by_short_cut(
    question: Question, pod: Pod, report: NodeReport | None
) -> PodValue | Absence:
    if report is None or (parts := settled_parts(question, pod, report)) is None:
        return _pod_value(question, pod, report)
    return parts if isinstance(parts, Absence) else _value_of(question, pod, report, parts)


def _pod_value(question: Question, pod: Pod, report: NodeReport | None) -> PodValue | Absence:
    holdings = holdings_of(question, pod, report)
    container = question.options.container
    if not (holdings or pod.may_hold_gpus(container)):
        who = (
            "it requests no GPU"
            if container is None
            else f"no container {container} requests a GPU"
        )
        return Absence(Cause.NO_GPU, who)
    if pod.terminating or pod.finished or not pod.node:
        return Absence(Cause.NOT_RUNNING, _why_not_running(pod))
    life = life_of(question, pod, report)
    if life.starting and not pod.ready:
        state = "Pending" if pod.phase == "Pending" else "not Ready"
        return Absence(Cause.WARMING_UP, f"it is warming up and {state}")
    if silent := silence(question, pod.node):
        return silent
    assert report
    if not holdings:
        return _unattributed(question, pod, report, life)
    parts = []
    for holding in holdings:
        part = _holding_part(question, report, holding, life)
        if isinstance(part, Absence):
            return part
        parts.append(part)
    if not life.starting and has_short_cut(question):
        note_if_settled(pod, report.layout, holdings)
    if len(parts) > 1:
        parts = by_device(question.metric, parts)
    known = _value_of(question, pod, report, parts)
    if life.starting:
        known.expires_at = min(known.expires_at, question.now + question.warm_up - life.running_for)
    return known


def _value_of(question: Question, pod: Pod, report: NodeReport, parts: list[Part]) -> PodValue:
    value = combine(question.metric, parts)
    oldest = value.measured_at if value.measured_at < report.built_at else report.built_at
    return PodValue(pod.name, value, parts, oldest + question.store.max_age)


def _why_not_running(pod: Pod) -> str:
    if pod.terminating:
        return "it is being deleted"
    return f"it has finished ({pod.phase})" if pod.finished else "it is Pending, with no node yet"


def _unattributed(question: Question, pod: Pod, report: NodeReport, life: Life) -> Absence:
    if problem := report.layout.holdings_problem:
        text = (
            f"the exporter on node {pod.node} cannot tell whose GPUs are whose: {quoted(problem)}"
        )
        return Absence(Cause.UNATTRIBUTED, text)
    if life.starting:
        return Absence(Cause.WARMING_UP, "it is warming up and its node has not reported it yet")
    if not pod.requested_gpus(question.options.container):
        return Absence(Cause.NO_GPU, "its resource claims hold no GPU")
    return Absence(
        Cause.UNATTRIBUTED, f"it requests a GPU, but node {pod.node} reports none for it"
    )


def _holding_part(
    question: Question, report: NodeReport, holding: Holding, life: Life
) -> Part | Absence:
    device = report.layout.device(holding.device)
    if holding.problem or device is None:
        problem = quoted(holding.problem or "its node does not report that device")
        return Absence(Cause.UNREADABLE, f"it holds {quoted(holding.device)}, but {problem}")
    series = question.metric.series
    if device.parent and series in BOARD_SERIES:
        return _board_part(question, report, holding, device, life)
    whole = read_usage(question, report, device, holding.whole, life)
    if question.options.whole_device or series is None:
        return whole
    if isinstance(whole, Absence) and whole.cause is Cause.UNSUPPORTED:
        return whole
    reach = question.options.window if isinstance(whole, Absence) else whole.span
    shared = sharing_of(question, report, holding, within=reach)
    if shared is None:
        return whole
    own = holding.own
    if shared.cause is Cause.SHARED and own and series in (own.readings or ()):
        share = read_usage(question, report, device, own, life)
        return (
            share if isinstance(share, Absence) else msgspec.structs.replace(share, is_share=True)
        )
    why = quoted(holding.unsplit_reason or f"{question.metric.name} cannot be split between pods")
    return Absence(shared.cause, f"{shared.detail}, and {why}; {_USE_DEVICE_SCOPE}")


def _board_part(
    question: Question, report: NodeReport, holding: Holding, instance: DeviceInfo, life: Life
) -> Part | Absence:
    board = report.layout.device(instance.parent or "")
    if board is None or not question.options.whole_device:
        text = f"{question.metric.name} describes the whole card and it holds a MIG instance"
        return Absence(Cause.SHARED, f"{text}; {_USE_DEVICE_SCOPE}")
    if life.starting and holding.whole.first_used_at is None:
        return UNUSED
    return life.confine(read_part(question, report, board, report.readings_of(board)))
