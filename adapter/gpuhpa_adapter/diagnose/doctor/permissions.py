"""Whether the HPA and the adapter have the rights that they need."""

from dataclasses import asdict, dataclass

from gpuhpa_adapter.apitypes.values import CUSTOM_GROUP
from gpuhpa_adapter.diagnose.access.objects import (
    PODS,
    SERVICES,
    DeniedError,
    Json,
    Objects,
    gently,
)
from gpuhpa_adapter.diagnose.findings import Check, Code, blocking
from gpuhpa_adapter.diagnose.wording import count
from gpuhpa_common import catalogue
from gpuhpa_common.kube.client import KubeError

_REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
_ADAPTER = "Adapter RBAC"


@dataclass(frozen=True, slots=True)
class Right:
    verb: str
    group: str
    resource: str
    namespace: str = ""
    name: str = ""
    subresource: str = ""

    def __str__(self) -> str:
        resource = f"{self.resource}.{self.group}" if self.group else self.resource
        return f"{self.verb} {resource}" + (f" in {self.namespace}" if self.namespace else "")


def adapter_rights(namespace: str) -> list[Right]:
    watched = [
        ("", "pods", "", ""),
        ("", "nodes", "", ""),
        ("", "namespaces", "", ""),
        ("apps", "replicasets", "", ""),
        ("apps", "deployments", "", ""),
        ("discovery.k8s.io", "endpointslices", namespace, ""),
        ("", "configmaps", "kube-system", "extension-apiserver-authentication"),
    ]
    return [
        *(Right(verb, *what) for what in watched for verb in ("list", "watch")),
        Right("create", "authorization.k8s.io", "subjectaccessreviews"),
        Right("create", "authentication.k8s.io", "tokenreviews"),
    ]


async def check_hpa_rights(objects: Objects) -> Check:
    right = Right("get", CUSTOM_GROUP, "pods", name="*", subresource=catalogue.UTILIZATION)
    fix = (
        "Restore the ClusterRole system:controller:horizontal-pod-autoscaler and its binding, "
        f"which grant get and list on {CUSTOM_GROUP}."
    )
    account = ("kube-system", "horizontal-pod-autoscaler")
    return await _check(objects, "HPA RBAC", account, [right], fix)


async def check_adapter_rights(objects: Objects, service: Json | None) -> Check:
    """`service` is the APIService's reference. The account is that of the pods behind it."""
    if service is None:
        return Check(_ADAPTER, "the adapter's Service is not known", skipped=True)
    namespace = service["namespace"]
    try:
        found = await objects.get(SERVICES, namespace, service["name"])
        selector = (found["spec"].get("selector") if found else None) or {}
        labels = ",".join(f"{key}={value}" for key, value in selector.items())
        pods = await objects.all(PODS, namespace, labels) if labels else []
    except DeniedError as denied:
        return Check(_ADAPTER, denied.message, skipped=True)
    if not pods:
        detail = f"no pod is behind {namespace}/{service['name']}, so its account is not known"
        return Check(_ADAPTER, detail, skipped=True)
    account = (namespace, pods[0]["spec"].get("serviceAccountName", "default"))
    fix = "Restore the chart's roles and bindings, for example with `helm upgrade`."
    rights = adapter_rights(namespace)
    if any("--prometheus-url" in str(each.get("args")) for each in pods[0]["spec"]["containers"]):
        # It dials no exporters.
        rights = [right for right in rights if right.resource != "endpointslices"]
    return await _check(objects, _ADAPTER, account, rights, fix)


async def _check(
    objects: Objects, name: str, account: tuple[str, str], rights: list[Right], fix: str
) -> Check:
    namespace, label = account[0], "/".join(account)
    everyone = "system:serviceaccounts"

    async def is_allowed(right: Right) -> bool:
        spec = {
            "user": "system:serviceaccount:" + ":".join(account),
            "groups": [everyone, f"{everyone}:{namespace}", "system:authenticated"],
            "resourceAttributes": asdict(right),
        }
        return bool((await objects.client.create(_REVIEWS, {"spec": spec}))["status"]["allowed"])

    try:
        verdicts = await gently(is_allowed, rights)
    except KubeError as error:
        if error.code != 403:
            raise
        return Check(name, "you may not create subjectaccessreviews", skipped=True)
    lacking = [str(right) for right, allowed in zip(rights, verdicts, strict=True) if not allowed]
    if not lacking:
        return Check(name, f"{label} has the rights that it needs")
    finding = blocking(Code.MISSING_PERMISSION, f"{label} may not {', '.join(lacking)}.", fix)
    return Check(name, f"{label} lacks {count(len(lacking), 'right')}", [finding])
