"""The rights that the adapter has in the sandbox."""

from typing import Any

_API = "rbac.authorization.k8s.io"

_WATCHED = {
    "": ["pods", "nodes", "namespaces", "replicationcontrollers"],
    "apps": ["deployments", "replicasets", "statefulsets", "daemonsets"],
    "batch": ["jobs", "cronjobs"],
    "kubeflow.org": ["pytorchjobs", "mpijobs", "tfjobs", "paddlejobs"],
}


def adapter_rbac(namespace: str, account: str) -> list[dict[str, Any]]:
    subject = {"kind": "ServiceAccount", "namespace": namespace, "name": account}

    def role(kind: str, scope: dict[str, str], watched: dict[str, list[str]]) -> dict[str, Any]:
        rules = [
            {"apiGroups": [group], "resources": resources, "verbs": ["list", "watch"]}
            for group, resources in watched.items()
        ]
        metadata = {"name": account, **scope}
        return {"apiVersion": f"{_API}/v1", "kind": kind, "metadata": metadata, "rules": rules}

    def binding(kind: str, scope: dict[str, str], role_name: str) -> dict[str, Any]:
        return {
            "apiVersion": f"{_API}/v1",
            "kind": f"{kind}Binding",
            "metadata": {"name": f"{account}:{role_name}", **scope},
            "roleRef": {"apiGroup": _API, "kind": kind, "name": role_name},
            "subjects": [subject],
        }

    return [
        role("ClusterRole", {}, _WATCHED),
        binding("ClusterRole", {}, account),
        binding("ClusterRole", {}, "system:auth-delegator"),
        role("Role", {"namespace": namespace}, {"discovery.k8s.io": ["endpointslices"]}),
        binding("Role", {"namespace": namespace}, account),
        binding("Role", {"namespace": "kube-system"}, "extension-apiserver-authentication-reader"),
    ]
