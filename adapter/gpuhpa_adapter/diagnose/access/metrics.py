"""Asks the metrics APIs through the aggregator, with the requests that the HPA makes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from urllib.parse import quote

import msgspec

from gpuhpa_adapter.apitypes.absence import Cause
from gpuhpa_adapter.apitypes.values import CUSTOM_GROUP, EXTERNAL_GROUP
from gpuhpa_adapter.diagnose.access.objects import Json, gently
from gpuhpa_adapter.diagnose.hpa.spec import milli
from gpuhpa_common.kube.client import KubeClient, KubeError

CUSTOM_API = f"/apis/{CUSTOM_GROUP}/v1beta2"
EXTERNAL_API = f"/apis/{EXTERNAL_GROUP}/v1beta1"
# An answer names no cause for the objects that it leaves out, and each costs a request.
MOST_ASKED_BY_NAME = 100

_DEADLINE = 15.0
_WARNING = re.compile(r'\d{3} \S+ "((?:[^"\\]|\\.)*)"')


@dataclass(frozen=True, slots=True)
class Reading:
    thousandths: int
    age: float


@dataclass(frozen=True, slots=True)
class Gap:
    """Why an object has no value."""

    cause: str
    message: str


@dataclass(frozen=True, slots=True)
class Answer:
    readings: Mapping[str, Reading] = field(default_factory=dict)
    error: KubeError | None = None
    warnings: Sequence[str] = ()

    @property
    def denied(self) -> bool:
        return self.error is not None and self.error.code == 403

    @property
    def gaps(self) -> dict[str, Gap]:
        """By object name. Only gpuhpa's own 404s carry them."""
        details = (self.error.status.get("details") if self.error else None) or {}
        return {
            cause.get("field", ""): Gap(cause["reason"], cause.get("message", ""))
            for cause in details.get("causes") or ()
            if cause.get("reason") in list(Cause)
        }


@dataclass(frozen=True, slots=True)
class Query:
    """One metric of one kind of object."""

    client: KubeClient
    namespace: str | None
    resource: str
    metric: str
    metric_selector: str = ""

    async def matching(self, labels: str = "") -> Answer:
        return await self.named("*", labels)

    async def named(self, name: str, labels: str = "") -> Answer:
        parts = [self.resource, name, self.metric]
        if self.resource == "namespaces":
            parts = ["metrics", self.metric]
        if self.namespace:
            parts = ["namespaces", self.namespace, *parts]
        params = {"labelSelector": labels, "metricLabelSelector": self.metric_selector}
        return await _ask(self.client, CUSTOM_API, parts, params)

    async def gaps(self, answer: Answer, names: Sequence[str]) -> dict[str, Gap]:
        """The cause for each of `names` that `answer` has no value for."""
        gaps = answer.gaps
        if answer.error and not gaps:
            return {}
        unexplained = [name for name in names if name not in answer.readings and name not in gaps]
        for other in await gently(self.named, unexplained[:MOST_ASKED_BY_NAME]):
            gaps |= other.gaps
        return gaps


async def ask_external(client: KubeClient, namespace: str, metric: str, selector: str) -> Answer:
    parts = ["namespaces", namespace, metric]
    return await _ask(client, EXTERNAL_API, parts, {"labelSelector": selector})


async def _ask(client: KubeClient, api: str, parts: list[str], params: dict[str, str]) -> Answer:
    path = "/".join([api, *(quote(part, safe="*") for part in parts)])
    given = {key: value for key, value in params.items() if value}
    try:
        async with client.open("GET", path, params=given, deadline=_DEADLINE) as response:
            body, headers = await response.read(), response.headers
        readings = _readings(msgspec.json.decode(body)["items"] or [], client.server_time())
    except KubeError as error:
        return Answer(error=error)
    except (msgspec.DecodeError, ValueError, KeyError, TypeError):
        return Answer(error=KubeError(0, f"{path} did not answer with a list of metrics"))
    warnings = _WARNING.findall(", ".join(headers.getall("Warning", ())))
    return Answer(readings, warnings=[re.sub(r"\\(.)", r"\1", text) for text in warnings])


def _readings(items: list[Json], now: float) -> dict[str, Reading]:
    return {
        item.get("describedObject", {}).get("name", str(index)): Reading(
            milli(str(item["value"])),
            max(0.0, now - datetime.fromisoformat(item["timestamp"]).timestamp()),
        )
        for index, item in enumerate(items)
    }
