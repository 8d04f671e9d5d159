"""Mistakes that show in a metric's spec alone."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuhpa_adapter.apitypes.metric_selector import metric_options
from gpuhpa_adapter.apitypes.quantity import format_quantity
from gpuhpa_adapter.apitypes.selectors import SelectorError
from gpuhpa_adapter.diagnose.files.fields import closest
from gpuhpa_adapter.diagnose.findings import Code, Finding, Severity, blocking, warning
from gpuhpa_adapter.diagnose.hpa.proposals import Tolerance
from gpuhpa_adapter.diagnose.hpa.spec import MetricSpec, Source, TargetType
from gpuhpa_adapter.diagnose.wording import PERCENT_METRICS, amount
from gpuhpa_common import catalogue
from gpuhpa_common.catalogue import METRICS

FULL_LOAD = 100_000
# Gaps between kernels keep even a saturated GPU's mean a little under 100.
SATURATED = 95_000
_USUAL_TARGET = 70

# What other tools call the same figures.
_FOREIGN_NAMES = {
    "dcgm_fi_dev_gpu_util": catalogue.UTILIZATION,
    "dcgm_gpu_utilization": catalogue.UTILIZATION,
    "gpu_util": catalogue.UTILIZATION,
    "gpu_usage": catalogue.UTILIZATION,
    "nvidia.com/gpu": catalogue.UTILIZATION,
    "duty_cycle": catalogue.UTILIZATION,
    "dcgm_fi_prof_sm_active": catalogue.SM_ACTIVITY,
    "dcgm_fi_prof_pipe_tensor_active": catalogue.TENSOR_ACTIVITY,
    "dcgm_fi_dev_fb_used": catalogue.MEMORY_USED_BYTES,
    "dcgm_fi_dev_power_usage": catalogue.POWER_WATTS,
    "dcgm_fi_dev_gpu_temp": catalogue.TEMPERATURE_CELSIUS,
}


def is_gpu_metric(metric: MetricSpec) -> bool:
    return not metric.is_resource and metric.name in METRICS


def is_percent(metric: MetricSpec) -> bool:
    """Whether the figure that the HPA compares with the target lies between 0 and 100."""
    # An object's value is a mean already. External values, one for each pod, are summed.
    fitting = TargetType.VALUE if metric.source is Source.OBJECT else TargetType.AVERAGE_VALUE
    return (
        is_gpu_metric(metric) and metric.name in PERCENT_METRICS and metric.target_type is fitting
    )


def growth_threshold(metric: MetricSpec, tolerance: Tolerance) -> int:
    return round(metric.target * (1 + tolerance.up))


def suggested_target(tolerance: Tolerance) -> int:
    """A round target that a busy GPU passes with room to spare."""
    return max(5, min(_USUAL_TARGET, math.floor(80 / (1 + tolerance.up) / 5) * 5))


def lower_target_fix(tolerance: Tolerance) -> str:
    target = suggested_target(tolerance)
    threshold = amount(target * 1000 * (1 + tolerance.up))
    return f"Lower the target to {target}: growth then starts above {threshold}."


def check_metrics(metrics: Sequence[MetricSpec], tolerance: Tolerance) -> Iterator[Finding]:
    for metric in metrics:
        for finding in _check_metric(metric, tolerance):
            if finding.code is Code.TARGET_UNREACHABLE and len(metrics) > 1:
                # Another metric can still ask for growth.
                yield replace(finding, severity=Severity.WARNING)
            else:
                yield finding


def _check_metric(metric: MetricSpec, tolerance: Tolerance) -> Iterator[Finding]:
    if metric.is_resource:
        if re.search("gpu|nvidia", metric.name, re.IGNORECASE):
            yield blocking(
                Code.GPU_AS_RESOURCE,
                f"type: {metric.source} reads only cpu and memory, so {metric.name} stays "
                "<unknown>.",
                f"Use type: Pods with the metric {catalogue.UTILIZATION} and an averageValue "
                f"such as {_USUAL_TARGET}.",
                metric.name_path,
            )
    elif metric.name not in METRICS:
        yield from _check_name(metric)
    else:
        yield from _check_selector(metric)
        yield from _check_target(metric, tolerance)


def _check_name(metric: MetricSpec) -> Iterator[Finding]:
    name, path = metric.name, metric.name_path
    foreign = _FOREIGN_NAMES.get(name.lower().removesuffix("_avg"))
    # cpu_utilization is one letter away, and no misspelling.
    meant = foreign or (None if "cpu" in name.lower() else closest(name, METRICS, cutoff=0.8))
    message = f"gpuhpa serves no metric called {name}."
    if metric.source is Source.EXTERNAL:
        # That API often belongs to KEDA or a cloud's adapter, with names of its own.
        if meant and not foreign:
            yield warning(Code.UNKNOWN_METRIC, message, f"Did you mean {meant}?", path)
    elif meant:
        yield blocking(Code.UNKNOWN_METRIC, message, f"Write {meant}.", path)
    else:
        fix = f"Unless another adapter serves it, choose from {', '.join(METRICS)}."
        yield warning(Code.UNKNOWN_METRIC, message, fix, path)


def _check_selector(metric: MetricSpec) -> Iterator[Finding]:
    # An External metric's selector also picks the pods, so any label is valid there.
    if metric.source is Source.EXTERNAL:
        return
    try:
        metric_options(metric.selector)
    except SelectorError as error:
        yield blocking(
            Code.BAD_METRIC_SELECTOR,
            f"The selector of {metric.name} is refused: {error}.",
            "Keep only window, container and scope there. The scale target chooses the pods.",
            (*metric.name_path[:-1], "selector"),
        )


def _check_target(metric: MetricSpec, tolerance: Tolerance) -> Iterator[Finding]:
    is_total = metric.source is Source.EXTERNAL and not is_percent(metric)
    if metric.name not in PERCENT_METRICS or is_total:
        return
    target, path = amount(metric.target), metric.target_path
    threshold = growth_threshold(metric, tolerance)
    needs = (
        f"With the HPA's {tolerance.up * 100:g}% tolerance, a target of {target} needs "
        f"{metric.name} above {amount(threshold)} to grow"
    )
    if not is_percent(metric):
        yield warning(
            Code.MEAN_DIVIDED_TWICE,
            f"{metric.name} is already a mean, and AverageValue divides it by the replica count "
            f"again: even at full load it asks for {math.ceil(FULL_LOAD / metric.target)}.",
            "Use a target of type: Value, or a metric of type: Pods.",
            path,
        )
    elif metric.target <= 1000:
        # Below 0.1 it was hardly meant as a fraction, and above 0.8 growth would be out of reach.
        meant = metric.target / 10 if 100 <= metric.target <= 800 else _USUAL_TARGET
        yield blocking(
            Code.TARGET_IS_FRACTION,
            f"{metric.name} runs from 0 to 100, so the target {format_quantity(float(target))} "
            f"means {target}%, not {amount(metric.target * 100)}%. Almost any load drives the "
            "size to its maximum and keeps it there.",
            f"Write the percentage as a plain number, such as {meant:g}.",
            path,
        )
    elif FULL_LOAD / metric.target <= 1.0 + tolerance.up:
        message = f"{needs}, and it never exceeds 100."
        yield blocking(Code.TARGET_UNREACHABLE, message, lower_target_fix(tolerance), path)
    elif threshold >= SATURATED:
        message = f"{needs}, which even a saturated GPU seldom holds."
        yield warning(Code.TARGET_BARELY_REACHABLE, message, lower_target_fix(tolerance), path)
