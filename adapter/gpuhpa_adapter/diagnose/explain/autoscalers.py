"""Finds the HPAs and JobScalers to explain. A JobScaler's own HPA is explained as part of it."""

import contextlib
from collections.abc import Iterator, Sequence

import msgspec

from gpuhpa_adapter.diagnose.access.objects import HPAS, DeniedError, Json, Objects, Resource
from gpuhpa_adapter.diagnose.explain import target_checks
from gpuhpa_adapter.diagnose.explain.chain import Chain
from gpuhpa_adapter.diagnose.explain.report import Report, Sizes
from gpuhpa_adapter.diagnose.explain.room import Room
from gpuhpa_adapter.diagnose.files.fields import FieldError, Fields, closest
from gpuhpa_adapter.diagnose.findings import Check, Code, Finding, blocking, blocks, note, warning
from gpuhpa_adapter.diagnose.wording import capitalized
from gpuhpa_adapter.training import status as conditions
from gpuhpa_adapter.training.scaler import AUTOSCALERS, JOB_SCALERS, JobScaler
from gpuhpa_common.kube.client import KubeError
from gpuhpa_common.process import StartupError

SCALERS = Resource(JOB_SCALERS.group, JOB_SCALERS.api_version.partition("/")[2], JOB_SCALERS.plural)
_PREFIXES = {
    "": (SCALERS, HPAS),
    **dict.fromkeys(("hpa", *AUTOSCALERS.spellings()), (HPAS,)),
    **dict.fromkeys(JOB_SCALERS.spellings(), (SCALERS,)),
}


async def explain_named(objects: Objects, namespace: str, spelling: str) -> Report:
    prefix, _, name = spelling.rpartition("/")
    if prefix.lower() not in _PREFIXES or name in ("", ".", ".."):
        raise StartupError(f"{spelling} is not NAME, hpa/NAME or jobscaler/NAME")
    explainer, denied = _Explainer(objects), None
    for resource in _PREFIXES[prefix.lower()]:
        try:
            found = await objects.get(resource, namespace, name)
        except DeniedError as error:
            found, denied = None, error
        else:
            denied = None
        if found:
            return await explainer.explain(resource, found)
    if denied:
        raise denied
    names = [hpa["metadata"]["name"] for hpa in await explainer.hpas_in(namespace)]
    hint = f"; did you mean {meant}?" if (meant := closest(name, names)) else ""
    raise KubeError(404, f"there is no {prefix or 'HPA or JobScaler'} {name} in {namespace}{hint}")


async def explain_all(objects: Objects, namespace: str | None, labels: str) -> list[Report]:
    scalers: list[Json] = []
    with contextlib.suppress(DeniedError):
        scalers = await objects.all(SCALERS, namespace, labels)
    covered = {scaler["metadata"]["uid"] for scaler in scalers}
    hpas = [
        hpa
        for hpa in await objects.all(HPAS, namespace, labels)
        if not (owner := _owning_scaler(hpa)) or owner["uid"] not in covered
    ]
    explainer = _Explainer(objects)
    found = [*((SCALERS, each) for each in scalers), *((HPAS, each) for each in hpas)]
    reports = [await explainer.explain(*each) for each in found]
    return sorted(reports, key=lambda report: (report.namespace, report.name))


class _Explainer:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._room = Room(objects)
        self._hpas: dict[str, list[Json]] = {}

    async def hpas_in(self, namespace: str) -> list[Json]:
        if namespace not in self._hpas:
            self._hpas[namespace] = []
            with contextlib.suppress(DeniedError):
                self._hpas[namespace] = await self._objects.all(HPAS, namespace)
        return self._hpas[namespace]

    async def explain(self, resource: Resource, source: Json) -> Report:
        namespace, name = source["metadata"]["namespace"], source["metadata"]["name"]
        if resource is SCALERS:
            return await self._explain_scaler(source)
        if owner := _owning_scaler(source):
            with contextlib.suppress(DeniedError):
                if scaler := await self._objects.get(SCALERS, namespace, owner["name"]):
                    return await self._explain_scaler(scaler)
        report = Report(AUTOSCALERS.kind, namespace, name)
        await self._follow(report, source)
        return report

    async def _explain_scaler(self, source: Json) -> Report:
        scaler = msgspec.convert(source, JobScaler)
        namespace, status = scaler.metadata.namespace, scaler.status
        report = Report(JOB_SCALERS.kind, namespace, scaler.metadata.name)
        report.sizes = Sizes(status.floor, status.ceiling, status.replicas)
        check = check_job_scaler(scaler)
        report.checks.append(check)
        hpa = None
        if status.ceiling and not (blocks(check.findings) or scaler.spec.dry_run):
            try:
                hpa = await self._objects.get(HPAS, namespace, scaler.hpa_name)
                if hpa is None:
                    finding = _controller_fault(f"Its HPA, {scaler.hpa_name}, does not exist.")
                    report.checks.append(Check("HPA", "missing", [finding]))
            except DeniedError as denied:
                report.checks.append(Check("HPA", denied.message, skipped=True))
        if hpa:
            await self._follow(report, hpa)
        else:
            spec = target_checks.read_job_scaler(Fields(source["spec"], strict=False))
            report.conclusions += target_checks.check_spec(spec)
        return report

    async def _follow(self, report: Report, hpa: Json) -> None:
        uid = hpa["metadata"]["uid"]
        everyone: Sequence[Json] = await self.hpas_in(report.namespace)
        try:
            chain = Chain(self._objects, self._room, report, hpa, managed=bool(_owning_scaler(hpa)))
        except FieldError as error:
            # The API server accepts some specs that the controller then cannot use.
            report.conclusions.append(blocking(Code.INVALID_SPEC, f"{error}.", "Correct the HPA."))
            return
        await chain.follow([other for other in everyone if other["metadata"]["uid"] != uid])


def _owning_scaler(hpa: Json) -> Json | None:
    owners = hpa["metadata"].get("ownerReferences") or ()
    return next((owner for owner in owners if owner["kind"] == JOB_SCALERS.kind), None)


def check_job_scaler(scaler: JobScaler) -> Check:
    spec, status = scaler.spec, scaler.status
    job = f"{spec.job_ref.kind}/{spec.job_ref.name}"
    ready = status.condition(conditions.READY)
    if ready is None:
        return Check("JobScaler", job, [_controller_fault("No controller has seen it.")])
    if status.observed_generation != scaler.metadata.generation:
        # The HPA's writes to `spec.replicas` raise the generation too, so a lag alone is no fault.
        job += " (the controller has not seen its latest change)"
    if ready.status != "True":
        over = ready.reason in conditions.NOT_FAULTS
        message = f"It is left alone: {ready.message}."
        finding = note(Code.JOB_CONDITION, message) if over else None
        return Check(
            "JobScaler", job, [finding or target_checks.refused(ready.reason, ready.message)]
        )
    detail = f"{job}: floor {status.floor}, ceiling {status.ceiling} ({ready.message})"
    return Check("JobScaler", detail, list(_conditions(scaler)))


def _conditions(scaler: JobScaler) -> Iterator[Finding]:
    if scaler.spec.dry_run:
        yield note(
            Code.DRY_RUN, "It is a dry run, so it has no HPA.", "Set dryRun: false to scale."
        )
    for condition in scaler.status.conditions:
        if condition.status == "True" and condition.type not in (
            conditions.READY,
            conditions.LOAD_KNOWN,
        ):
            cause, _, fix = condition.message.partition("; ")
            make = note if condition.type == conditions.SHRINK_HELD else warning
            yield make(
                Code.JOB_CONDITION,
                f"{condition.type}: {cause}.",
                fix and f"{capitalized(fix)}.",
            )


def _controller_fault(message: str) -> Finding:
    fix = "Install the chart with controller.enabled=true, and read the controller's log."
    return blocking(Code.CONTROLLER_FAILING, message, fix)
