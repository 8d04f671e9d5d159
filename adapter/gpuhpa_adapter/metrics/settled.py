"""A short cut for the usual pod: long past its start, and alone on GPUs that it has long held.

For such a pod the rules in `pods` come down to reading its devices, and that holds for as long as
neither the pod nor its node's layout changes. Whatever is out of the ordinary goes by the rules.
They differ in one case: a node clock that steps back does not start this pod's warm-up again.
"""

from gpuhpa_adapter.apitypes.absence import Absence
from gpuhpa_adapter.cluster.objects import Pod
from gpuhpa_adapter.metrics.parts import Part, Question, read_part
from gpuhpa_adapter.sources.reports import NodeLayout, NodeReport
from gpuhpa_common.catalogue import BOARD_SERIES
from gpuhpa_common.frame import Holding


def has_short_cut(question: Question) -> bool:
    return question.options.container is None and question.metric.series not in BOARD_SERIES


def note_if_settled(pod: Pod, layout: NodeLayout, holdings: list[Holding]) -> None:
    """For a pod past its warm-up, to which the rules have just given a value."""
    if all(_is_plain(layout, holding) for holding in holdings):
        # Each update makes a new Pod, and the old ones would pile up.
        if len(layout.memo) > 2 * len(layout.by_pod):
            layout.memo.clear()
        layout.memo[pod] = tuple(layout.positions[holding.device] for holding in holdings)


def _is_plain(layout: NodeLayout, holding: Holding) -> bool:
    return (
        holding.whole.readings is None
        and holding.whole.since_first_use is None
        and holding.shared_age is None
        and len(layout.by_device[holding.device]) == 1
    )


def settled_parts(question: Question, pod: Pod, report: NodeReport) -> list[Part] | Absence | None:
    """None if the rules must decide."""
    layout, store = report.layout, question.store
    positions = layout.memo.get(pod)
    if positions is None or not store.is_fresh(report, question.now):
        return None
    if store.duplicates and not store.duplicates.keys().isdisjoint(layout.positions):
        return None
    parts = []
    for position in positions:
        part = read_part(question, report, layout.devices[position], report.readings[position])
        if isinstance(part, Absence):
            return part
        if part.measured_at - part.span < pod.created_at:
            return None
        parts.append(part)
    return parts
