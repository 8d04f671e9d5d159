"""A pod's value: which of its node's readings are truly its own."""

import math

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
from gpuhpa_adapter.metrics.sharing import sharing_of
from gpuhpa_adapter.metrics.warm_up import UNUSED, Life, life_of, read_usage
from gpuhpa_adapter.sources.store import NodeReport
from gpuhpa_common.catalogue import BOARD_SERIES
from gpuhpa_common.frame import Device, Holding

_USE_DEVICE_SCOPE = "scope=device in the metric selector gives the whole device's figure"


class PodValue(msgspec.Struct, frozen=True, gc=False):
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
    for pod in pods:
        report = reports.get(pod.node)
        known = report.memo.get((pod, asked)) if report else None
        if known is None or known.expires_at < now:
            known = _pod_value(question, pod, report)
            if isinstance(known, Absence):
                absences.append((pod, known))
                continue
            if report:
                report.memo[pod, asked] = known
        values.append(known)
    return values, absences


def holdings_of(question: Question, pod: Pod, report: NodeReport | None) -> list[Holding]:
    """Only the pod's own node is asked, so no exporter can speak for another's pods."""
    holdings = report.holdings_of(pod.namespace, pod.name) if report else []
    container = question.options.container
    return holdings if container is None else [h for h in holdings if container in h.containers]


def _pod_value(question: Question, pod: Pod, report: NodeReport | None) -> PodValue | Absence:
    holdings = holdings_of(question, pod, report)
    container = question.options.container
    if not (holdings or pod.has_claims or pod.requested_gpus(container)):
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
    if len(parts) > 1:
        parts = by_device(question.metric, parts)
    value = combine(question.metric, parts)
    stale_at = min(value.measured_at, report.built_at) + question.store.max_age
    warm_at = question.now + question.warm_up - life.running_for if life.starting else math.inf
    return PodValue(pod.name, value, parts, min(stale_at, warm_at))


def _why_not_running(pod: Pod) -> str:
    if pod.terminating:
        return "it is being deleted"
    return f"it has finished ({pod.phase})" if pod.finished else "it is Pending, with no node yet"


def _unattributed(question: Question, pod: Pod, report: NodeReport, life: Life) -> Absence:
    if problem := report.frame.holdings_problem:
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
    device = report.device(holding.device)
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
    question: Question, report: NodeReport, holding: Holding, instance: Device, life: Life
) -> Part | Absence:
    board = report.device(instance.parent or "")
    if board is None or not question.options.whole_device:
        text = f"{question.metric.name} describes the whole card and it holds a MIG instance"
        return Absence(Cause.SHARED, f"{text}; {_USE_DEVICE_SCOPE}")
    if life.starting and holding.whole.first_use_age is None:
        return UNUSED
    return life.confine(read_part(question, report, board, board.readings))
