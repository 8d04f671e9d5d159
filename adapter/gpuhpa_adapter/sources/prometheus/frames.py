"""Sorts Prometheus's series by node, and makes a frame for each."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

from gpuhpa_adapter.cluster.state import ClusterState
from gpuhpa_adapter.sources.prometheus import labels
from gpuhpa_adapter.sources.prometheus.client import PrometheusError, RawSeries, Samples
from gpuhpa_adapter.sources.prometheus.replay import Circumstances, PodKey, replay
from gpuhpa_common.dcgm.fields import DeviceKey, device_of
from gpuhpa_common.dcgm.scrapes import Holder, Row
from gpuhpa_common.frame import Frame
from gpuhpa_common.wire import PackedFrame, pack_frame

# Prometheus advises against longer intervals, and a longer gap is more likely an outage.
LONGEST_INTERVAL = 120.0


@dataclass(frozen=True)
class Harvest:
    frames: list[PackedFrame]
    # Seconds between scrapes.
    interval: float
    # The times of the samples that were left out.
    discarded: list[float]


class _Series(NamedTuple):
    raw: RawSeries
    device: DeviceKey
    holder: Holder | None


def harvest(samples: Samples, cluster: ClusterState, asked_at: float) -> Harvest:
    """`asked_at` is `samples.now` on the adapter's clock. Raises PrometheusError."""
    series = [
        _Series(raw, device, labels.holder_of(raw.metric, cluster))
        for raw in samples.series
        if raw.values and (device := device_of(raw.metric))
    ]
    if not series:
        text = "has no dcgm-exporter series; check its targets and --prometheus-filter"
        raise PrometheusError("empty", text)
    _refuse_several_clusters(series)
    interval = _scrape_interval(series)

    @functools.cache
    def created_at(key: PodKey) -> float | None:
        pod = cluster.pods.get(*key)
        return samples.now - (asked_at - pod.created_at) if pod else None

    result = Harvest([], interval, [])
    for node, own in _by_node(series, cluster, created_at).items():
        names_sharers = any("vgpu" in each.raw.metric for each in own)
        hides_sharing = not names_sharers and labels.shares_gpus(node, cluster)
        circumstances = Circumstances(interval, created_at, hides_sharing, result.discarded.append)
        frame = replay(node, _scrapes(own), circumstances)
        # Several replicas of one shared GPU are rightly fewer devices than were asked for.
        if not (names_sharers or hides_sharing):
            _withhold_incomplete_pods(frame, cluster)
        result.frames.append(pack_frame(frame))
    return result


def _withhold_incomplete_pods(frame: Frame, cluster: ClusterState) -> None:
    counts = Counter((holding.namespace, holding.pod) for holding in frame.holdings)
    for holding in frame.holdings:
        pod = cluster.pods.get(holding.namespace, holding.pod)
        found = counts[holding.namespace, holding.pod]
        if pod and found < (requested := pod.requested_gpus(None)):
            holding.problem = f"Prometheus has series for only {found} of its {requested} GPUs"


def _refuse_several_clusters(series: Sequence[_Series]) -> None:
    for key in labels.CLUSTER_LABELS:
        names = {each.raw.metric[key] for each in series if key in each.raw.metric}
        if len(names) > 1:
            text = (
                f"has GPUs of {len(names)} clusters, whose pods may have the same names; "
                f"choose this one with --prometheus-filter '{key}=\"NAME\"'"
            )
            raise PrometheusError("several_clusters", text)


def _scrape_interval(series: Sequence[_Series]) -> float:
    gaps = [
        later - earlier
        for each in series
        for (earlier, _), (later, _) in pairwise(each.raw.values[-4:])
        if later > earlier
    ]
    if not gaps:
        raise PrometheusError("empty", "has scraped dcgm-exporter only once in the last minutes")
    return min(median_low(gaps), LONGEST_INTERVAL)


def _by_node(
    series: Sequence[_Series], cluster: ClusterState, created_at: Callable[[PodKey], float | None]
) -> dict[str, list[_Series]]:
    by_target = defaultdict(list)
    for each in series:
        by_target[labels.target_of(each.raw.metric)].append(each)
    by_node: defaultdict[str, list[_Series]] = defaultdict(list)
    for own in by_target.values():
        # A pod that has since been made again under the same name may be on another node now.
        holders = {
            each.holder
            for each in own
            if each.holder
            and (created := created_at(each.holder[:2])) is not None
            and created <= each.raw.values[-1][0]
        }
        if node := labels.node_of(own[0].raw.metric, holders, cluster):
            by_node[node] += own
    return by_node


def _scrapes(series: Sequence[_Series]) -> dict[float, list[Row]]:
    """All the samples of one scrape have the same time."""
    scrapes = defaultdict(list)
    for raw, device, holder in series:
        name = raw.metric.get("__name__", "")
        for time, value in raw.values:
            scrapes[time].append(Row(name, device, holder, value))
    return scrapes
