"""Whether every GPU node is heard, and heard once."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from gpuhpa_adapter.apitypes.absence import Cause
from gpuhpa_adapter.diagnose.access.gpus import has_gpus
from gpuhpa_adapter.diagnose.access.metrics import Gap, Query
from gpuhpa_adapter.diagnose.access.objects import NODES, DeniedError, Objects
from gpuhpa_adapter.diagnose.findings import Check, Code, Finding, blocking, warning
from gpuhpa_adapter.diagnose.wording import count, some
from gpuhpa_common import catalogue

EXPORTERS, IDENTITY = "Exporters", "GPU identity"

_BY_CAUSE: Mapping[str, tuple[Code, str]] = {
    Cause.NO_EXPORTER: (
        Code.NO_EXPORTER,
        "Check that the exporter's DaemonSet selects those nodes and tolerates their taints, that "
        "its pods run, and that no NetworkPolicy keeps the adapter from their stream port.",
    ),
    Cause.STALE: (
        Code.STALE_NODE,
        "Check that those nodes are up, and read their exporters' logs.",
    ),
}
_UNREADABLE = (
    Code.UNREADABLE_NODE,
    "Run `gpuhpa-exporter --once` in the exporter's pod there, and check the NVIDIA driver.",
)


def skipped_nodes(why: str) -> list[Check]:
    return [Check(name, why, skipped=True) for name in (EXPORTERS, IDENTITY)]


async def check_nodes(objects: Objects, labels: str) -> list[Check]:
    query = Query(objects.client, None, "nodes", catalogue.COUNT)
    answer = await query.matching(labels)
    if answer.error and not answer.gaps:
        why = "you may not read node metrics" if answer.denied else "the adapter does not answer"
        return skipped_nodes(why)
    identity = _check_identity(answer.warnings)
    try:
        nodes = objects.each(NODES, labels=labels)
        names = [node["metadata"]["name"] async for node in nodes if has_gpus(node)]
    except DeniedError as denied:
        return [Check(EXPORTERS, denied.message, skipped=True), identity]
    if not names and not answer.readings:
        fix = "Add a GPU node, or check that NVIDIA's device plugin runs on those that you have."
        finding = warning(Code.NO_GPU_NODES, "No node offers a GPU.", fix)
        return [Check(EXPORTERS, "no GPU nodes", [finding]), identity]
    silent = [name for name in names if name not in answer.readings]
    gpus = sum(reading.thousandths for reading in answer.readings.values()) // 1000
    nodes_in_all = count(len(answer.readings) + len(silent), "GPU node")
    detail = f"{len(answer.readings)} of {nodes_in_all} heard, with {count(gpus, 'GPU')}"
    findings = list(_silent_nodes(silent, await query.gaps(answer, silent)))
    return [Check(EXPORTERS, detail, findings), identity]


def _silent_nodes(names: Sequence[str], gaps: Mapping[str, Gap]) -> Iterator[Finding]:
    by_cause = defaultdict(list)
    for name in names:
        if name in gaps:
            by_cause[gaps[name].cause].append(name)
    for cause, nodes in by_cause.items():
        code, fix = _BY_CAUSE.get(cause, _UNREADABLE)
        message = f"Pods on {some(nodes)} have no values. {nodes[0]}: {gaps[nodes[0]].message}."
        yield blocking(code, message, fix)


def _check_identity(warnings: Sequence[str]) -> Check:
    prefix = f"{Cause.DUPLICATE_GPU}: "
    twice = [text.removeprefix(prefix) for text in warnings if text.startswith(prefix)]
    if not twice:
        return Check(IDENTITY, "no GPU is reported by two nodes")
    finding = blocking(
        Code.DUPLICATE_GPU,
        f"{'; '.join(twice[:3])}. A pod has no value while another node's pod holds its GPU.",
        "Give each node GPUs of its own. Nodes that are containers on one machine, as with kind, "
        "each see all of its GPUs unless they are restricted.",
    )
    return Check(IDENTITY, "some GPUs are reported by several nodes", [finding])
