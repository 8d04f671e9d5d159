"""The bodies of successful answers, in each version of the two metrics APIs."""

import functools
import time
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from gpuhpa_adapter.apitypes.quantity import format_quantity
from gpuhpa_adapter.apitypes.resources import ResourceType
from gpuhpa_adapter.apitypes.selectors import Selector

CUSTOM_GROUP = "custom.metrics.k8s.io"
EXTERNAL_GROUP = "external.metrics.k8s.io"
# Preferred version first.
VERSIONS = {CUSTOM_GROUP: ("v1beta2", "v1beta1"), EXTERNAL_GROUP: ("v1beta1",)}
LIST_KINDS = {CUSTOM_GROUP: "MetricValueList", EXTERNAL_GROUP: "ExternalMetricValueList"}


class Value(msgspec.Struct, frozen=True, gc=False):
    amount: float
    # The end of the span, on the adapter's monotonic clock.
    measured_at: float
    # In seconds; 0 for a figure that is not a mean.
    span: float


class _Reference(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    kind: str
    api_version: str
    name: str
    namespace: str = ""


class _ItemV1beta2(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    described_object: _Reference
    metric: msgspec.Raw
    timestamp: str
    value: str
    window_seconds: int = 0


class _ItemV1beta1(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    described_object: _Reference
    metric_name: str
    selector: dict[str, Any] | None
    timestamp: str
    value: str
    window: int = 0


class _ExternalItem(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    metric_name: str
    metric_labels: Mapping[str, str]
    timestamp: str
    value: str
    window: int = 0


_encode = msgspec.json.Encoder().encode


def encode_custom(
    version: str,
    resource: ResourceType,
    namespace: str,
    metric: str,
    metric_selector: Selector,
    values: Iterable[tuple[str, Value]],
    wall_offset: float,
) -> bytes:
    """`wall_offset` turns a monotonic time into a wall-clock time."""
    labels = {term.key: min(term.values) for term in metric_selector.requirements}
    selector = {"matchLabels": labels} if labels else None
    kind, api_version = resource.kind, resource.api_version
    items: list[Any]
    if version == "v1beta2":
        identifier = msgspec.Raw(_encode({"name": metric, "selector": selector}))
        items = [
            _ItemV1beta2(
                _Reference(kind, api_version, name, namespace),
                identifier,
                _timestamp(int(value.measured_at + wall_offset)),
                format_quantity(value.amount),
                round(value.span),
            )
            for name, value in values
        ]
    else:
        items = [
            _ItemV1beta1(
                _Reference(kind, api_version, name, namespace),
                metric,
                selector,
                *_figures(value, wall_offset),
            )
            for name, value in values
        ]
    return _encode_list(CUSTOM_GROUP, version, items)


def encode_external(
    version: str,
    namespace: str,
    metric: str,
    values: Iterable[tuple[str, Value]],
    wall_offset: float,
) -> bytes:
    items = [
        _ExternalItem(metric, {"namespace": namespace, "pod": pod}, *_figures(value, wall_offset))
        for pod, value in values
    ]
    return _encode_list(EXTERNAL_GROUP, version, items)


def _figures(value: Value, wall_offset: float) -> tuple[str, str, int]:
    timestamp = _timestamp(int(value.measured_at + wall_offset))
    return timestamp, format_quantity(value.amount), round(value.span)


def _encode_list(group: str, version: str, items: list[Any]) -> bytes:
    api_version = f"{group}/{version}"
    return _encode(
        {"kind": LIST_KINDS[group], "apiVersion": api_version, "metadata": {}, "items": items}
    )


@functools.lru_cache(maxsize=256)
def _timestamp(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(second))
