"""Who serves a metrics API, and what it means when a request to it fails."""

from gpuhpa_adapter.apitypes.values import CUSTOM_GROUP
from gpuhpa_adapter.diagnose.access.objects import API_SERVICES, DeniedError, Json, Objects
from gpuhpa_adapter.diagnose.findings import Check, Code, Finding, blocking
from gpuhpa_common.catalogue import METRICS
from gpuhpa_common.kube.client import KubeError

_NAME = "APIService"
_NETWORK_FIX = (
    "Let the control plane reach the adapter's pod port: open it in the firewall or "
    "NetworkPolicy, or run the adapter with hostNetwork where pod addresses cannot be reached."
)


async def check_registration(
    objects: Objects, group: str, *, must_be_gpuhpa: bool
) -> tuple[Check, Json | None]:
    """Also returns the APIService of the version that the HPA uses, if the user may read it."""
    try:
        version = (await objects.client.get(f"/apis/{group}"))["preferredVersion"]["version"]
    except KubeError as error:
        if error.code == 404:
            return Check(_NAME, f"nothing serves {group}", [_not_registered(group)]), None
        if error.code == 403:
            return Check(_NAME, "you may not read API discovery", skipped=True), None
        raise
    except (KeyError, TypeError):
        raise KubeError(0, f"{objects.client.server} is not a Kubernetes API server") from None
    name, api_service, skipped = f"{version}.{group}", None, False
    try:
        api_service = await objects.get(API_SERVICES, None, name)
        detail = f"{name} -> {_service_of(api_service)}"
    except DeniedError as denied:
        detail, skipped = denied.message, True
    findings = _unavailable(api_service) if api_service else []
    if must_be_gpuhpa and not findings:
        findings = await _other_owner(objects, group, version, _service_of(api_service))
    return Check(_NAME, detail, findings, skipped), api_service


def _not_registered(group: str) -> Finding:
    fix = (
        "Install gpuhpa's chart." if group == CUSTOM_GROUP else "Turn on the chart's external API."
    )
    return blocking(Code.API_NOT_REGISTERED, f"No APIService serves {group}.", fix)


def _service_of(api_service: Json | None) -> str:
    service = api_service["spec"].get("service") if api_service else None
    return f"{service['namespace']}/{service['name']}" if service else "an unknown service"


def _unavailable(api_service: Json) -> list[Finding]:
    conditions = api_service.get("status", {}).get("conditions") or ()
    available: Json = next((c for c in conditions if c["type"] == "Available"), {})
    if available.get("status") == "True":
        return []
    reason, service = available.get("reason", "not yet probed"), _service_of(api_service)
    fix = {
        "FailedDiscoveryCheck": _NETWORK_FIX,
        "ServiceNotFound": f"The Service {service} is gone. Reinstall, or delete the APIService: "
        "while it fails, no namespace can be deleted.",
        "ServicePortError": f"Give the APIService a port that the Service {service} has.",
    }.get(reason, f"No pod behind {service} is Ready. Read those pods' events and logs.")
    message = f"The APIService is not Available ({reason}): {available.get('message', '')}"
    return [blocking(Code.API_UNAVAILABLE, message, fix)]


async def _other_owner(objects: Objects, group: str, version: str, service: str) -> list[Finding]:
    """An install can have any name, so gpuhpa is known by the metrics that it lists."""
    try:
        listing = await objects.client.get(f"/apis/{group}/{version}")
    except KubeError as error:
        return [] if error.code == 403 else [request_failure(error)]
    served = {entry["name"].rpartition("/")[2] for entry in listing.get("resources") or ()}
    if served >= METRICS.keys():
        return []
    return [
        blocking(
            Code.API_OWNED_BY_OTHER,
            f"{group} is served by {service}, which is not gpuhpa. A cluster has one server for "
            "each metrics API.",
            "Remove the other adapter, or leave it that API and use gpuhpa through the other "
            "one (metrics of type: External instead of Pods and Object, or the reverse).",
        )
    ]


def request_failure(error: KubeError) -> Finding:
    if "x509" in error.message or "tls:" in error.message:
        fix = (
            "The APIService's caBundle does not vouch for the adapter's certificate. Read the "
            "adapter's log; with certificates of your own, they must name SERVICE.NAMESPACE.svc."
        )
    elif error.code == 401:
        fix = (
            "The adapter does not trust the aggregator. Bind its account to the Role "
            "extension-apiserver-authentication-reader in kube-system."
        )
    elif error.code in (0, 502, 503, 504):
        fix = f"Check that the adapter's pods are Ready. {_NETWORK_FIX}"
    else:
        fix = "Read the adapter's log, and check that its account has system:auth-delegator."
    code = f" with HTTP {error.code}" if error.code else ""
    message = f"A request through the aggregator fails{code}: {error.message}"
    return blocking(Code.REQUEST_FAILING, message, fix)
