"""Follows one HPA from its metrics API to its pods, and redoes its arithmetic."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

import msgspec

from gpuhpa_adapter.apitypes.values import CUSTOM_GROUP, EXTERNAL_GROUP
from gpuhpa_adapter.diagnose.access.objects import PODS, DeniedError, Json, Objects
from gpuhpa_adapter.diagnose.access.registration import check_registration
from gpuhpa_adapter.diagnose.explain import arithmetic, pod_checks, target_checks
from gpuhpa_adapter.diagnose.explain.measurement import Measurement, Workload, measure, pod_state
from gpuhpa_adapter.diagnose.explain.metric_checks import is_gpu_metric
from gpuhpa_adapter.diagnose.explain.report import MetricRow, Report, Sizes
from gpuhpa_adapter.diagnose.explain.room import Room
from gpuhpa_adapter.diagnose.explain.scale_target import Target, check_selector, find_target
from gpuhpa_adapter.diagnose.files.fields import Fields
from gpuhpa_adapter.diagnose.findings import Check, Code, Finding, blocking, blocks, findings_of
from gpuhpa_adapter.diagnose.hpa.decision import tolerance_of
from gpuhpa_adapter.diagnose.hpa.spec import HpaSpec, MetricSpec, Source, read_spec
from gpuhpa_adapter.diagnose.wording import amount
from gpuhpa_adapter.training.footprint import footprint
from gpuhpa_adapter.training.objects import PodTemplate

# Findings that account for every metric's failure, so that it needs no finding of its own.
_UPSTREAM = {
    *(Code.API_NOT_REGISTERED, Code.API_UNAVAILABLE, Code.API_OWNED_BY_OTHER),
    *(Code.REQUEST_FAILING, Code.NO_PODS, Code.NO_GPU_REQUEST),
}
_MISNAMED = {Code.UNKNOWN_METRIC, Code.GPU_AS_RESOURCE, Code.BAD_METRIC_SELECTOR}


class Chain:
    """Fills in `report` link by link, and stops at a link that is broken or may not be read."""

    def __init__(self, objects: Objects, room: Room, report: Report, hpa: Json, *, managed: bool):
        self._objects = objects
        self._room = room
        self._report = report
        self._hpa = hpa
        self._spec = read_spec(Fields(hpa["spec"], strict=False))
        # A JobScaler's HPA, whose bounds and behavior are not the user's doing.
        self._managed = managed

    async def follow(self, neighbours: Sequence[Json]) -> None:
        """`neighbours` are the other HPAs in the namespace."""
        report, spec = self._report, self._spec
        report.sizes = Sizes(spec.min_replicas, spec.max_replicas)
        findings = list(target_checks.check_spec(spec))
        report.conclusions += [
            f for f in findings if not self._managed or f.code != Code.FIXED_SIZE
        ]
        report.checks += await _check_apis(self._objects, spec)
        check, target = await find_target(self._objects, report.namespace, spec)
        report.checks.append(check)
        if target:
            report.sizes.current = target.scale.replicas
            if not self._managed:
                report.conclusions += target_checks.check_synchronous(
                    spec, self._hpa, target.source
                )
            report.checks.append(check_selector(spec, target, self._hpa, neighbours))
            if target.selector and not blocks(check.findings):
                await self._follow_pods(target)
        if not blocks(report.findings):
            report.conclusions += _controller_failures(self._hpa)

    async def _follow_pods(self, target: Target) -> None:
        report, spec = self._report, self._spec
        is_ambiguous = blocks(report.checks[-1].findings)
        try:
            pods = await self._objects.all(PODS, report.namespace, target.selector)
        except DeniedError as denied:
            report.checks.append(Check("Pods", denied.message, skipped=True))
            return
        report.checks.append(pod_checks.check_pods(spec, pods))
        workload = Workload(
            report.namespace, target.selector, target.scale, [*map(pod_state, pods)]
        )
        tolerance = tolerance_of(spec)
        measured = [
            await measure(self._objects, m, workload, tolerance, self._hpa) for m in spec.metrics
        ]
        for measurement in measured:
            self._add_measurement(measurement)
        per_pod = next((each for each in measured if each.metric.source is Source.PODS), None)
        report.pod_metric = per_pod.metric.name if per_pod else None
        report.pods = pod_checks.pod_rows(pods, per_pod)
        if not self._managed:
            # A custom resource's template can hold a quantity or an affinity that is none.
            with contextlib.suppress(ValueError):
                await self._check_room(target, pods)
        if not is_ambiguous and not any(each.answer.denied for each in measured):
            self._conclude(workload, measured)

    def _add_measurement(self, measurement: Measurement) -> None:
        report, metric, proposal = self._report, measurement.metric, measurement.proposal
        about_it = [f for f in report.conclusions if _is_about(f, metric)]
        if proposal:
            # Some other adapter serves that name.
            report.conclusions = [f for f in report.conclusions if f not in about_it]
        upstream = [f for f in findings_of(report.checks) if f.code in _UPSTREAM]
        report.checks.append(pod_checks.check_values(measurement, blocks([*about_it, *upstream])))
        if not measurement.answer.denied:
            working = ["no value, so no proposal"]
            if proposal:
                working = arithmetic.show_working(metric, proposal, tolerance_of(self._spec))
            value, replicas = (
                (proposal.value / 1000, proposal.replicas) if proposal else (None, None)
            )
            target = float(amount(metric.target))
            report.metrics.append(
                MetricRow(metric.name, metric.source, target, value, replicas, working)
            )

    async def _check_room(self, target: Target, pods: Sequence[Json]) -> None:
        report, spec = self._report, self._spec
        replica = target.replica or [msgspec.convert(pod, PodTemplate) for pod in pods[:1]]
        if not any(footprint(pod.spec).gpus for pod in replica):
            return
        room, namespace, most = self._room, report.namespace, spec.max_replicas
        own = {pod["metadata"]["name"] for pod in pods}
        report.checks += [
            await room.check_capacity(namespace, replica, most),
            await room.check_quota(
                namespace, replica, own, current=target.scale.replicas, maximum=most
            ),
        ]

    def _conclude(self, workload: Workload, measured: Sequence[Measurement]) -> None:
        report, spec, current = self._report, self._spec, workload.scale.replicas
        decision = arithmetic.predict(spec, workload, measured)
        report.sizes = replace(
            report.sizes, recommended=decision.recommendation, next=decision.replicas
        )
        findings = [
            *arithmetic.check_proposals(spec, current, measured, tolerance_of(spec)),
            *arithmetic.check_decision(spec, current, decision, managed=self._managed),
        ]
        resized = self._hpa.get("status", {}).get("lastScaleTime")
        if resized and decision.replicas != current:
            ago = self._objects.client.server_time() - datetime.fromisoformat(resized).timestamp()
            findings += arithmetic.check_recent_step(spec, decision.replicas > current, max(0, ago))
        if blocks(f for f in findings if f.code is Code.WITHIN_TOLERANCE):
            # That finding says the same, with the real load.
            hardly = Code.TARGET_BARELY_REACHABLE
            report.conclusions = [f for f in report.conclusions if f.code is not hardly]
        report.conclusions += findings


def _is_about(finding: Finding, metric: MetricSpec) -> bool:
    return finding.code in _MISNAMED and finding.path[:-1] == metric.name_path[:-1]


async def _check_apis(objects: Objects, spec: HpaSpec) -> list[Check]:
    groups: dict[str, bool] = {}
    for metric in spec.metrics:
        if not metric.is_resource:
            group = EXTERNAL_GROUP if metric.source is Source.EXTERNAL else CUSTOM_GROUP
            groups[group] = groups.get(group, False) or is_gpu_metric(metric)
    return [
        (await check_registration(objects, group, must_be_gpuhpa=ours))[0]
        for group, ours in groups.items()
    ]


def _controller_failures(hpa: Json) -> Iterator[Finding]:
    """What the controller itself last said, for faults that the user's own requests do not meet."""
    for condition in hpa.get("status", {}).get("conditions") or ():
        if condition["type"] in ("AbleToScale", "ScalingActive") and condition["status"] == "False":
            yield blocking(
                Code.CONTROLLER_FAILING,
                f"Its last sync failed ({condition.get('reason')}): {condition.get('message')}",
                "If that was just put right, wait for the next sync. If not, run `gpuhpa doctor`.",
            )
