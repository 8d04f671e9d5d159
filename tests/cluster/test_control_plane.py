import pytest

from gpuhpa_common.kube.client import KubeError, connect
from tests.support.waiting import eventually


async def whoami(kubeconfig):
    async with connect(kubeconfig) as client:
        review = await client.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
        with pytest.raises(KubeError, match="forbidden"):
            await client.get("/api/v1/pods")
    return review["status"]["userInfo"]


async def test_kubeconfigs_carry_their_identity_and_no_rights(control_plane, namespace):
    user = await whoami(control_plane.kubeconfig_for("ada", ["research"]))
    account = await whoami(await control_plane.kubeconfig_for_service_account(namespace, "bot"))

    assert (user["username"], user["groups"]) == ("ada", ["research", "system:authenticated"])
    assert account["username"] == f"system:serviceaccount:{namespace}:bot"


async def test_the_controllers_and_the_scheduler_run(control_plane, kube, namespace):
    template = {
        "metadata": {"labels": {"app": "a"}},
        "spec": {"containers": [{"name": "a", "image": "a"}], "nodeSelector": {"no": "where"}},
    }
    deployment = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "a"},
        "spec": {"selector": {"matchLabels": {"app": "a"}}, "template": template},
    }
    await control_plane.apply(deployment, namespace=namespace)

    async def is_unschedulable():
        pods = (await kube.get(f"/api/v1/namespaces/{namespace}/pods"))["items"]
        reasons = [c["reason"] for pod in pods for c in pod["status"].get("conditions", [])]
        return reasons == ["Unschedulable"]

    await eventually(is_unschedulable, within=90)
