"""doctor, on a sound install and on one broken in each way that it knows."""

import contextlib
import ssl

import pytest
from aiohttp import web

from gpuhpa_adapter.diagnose.access.objects import Objects
from gpuhpa_adapter.diagnose.doctor.install import check_install
from gpuhpa_adapter.diagnose.doctor.permissions import check_adapter_rights
from gpuhpa_adapter.diagnose.findings import findings_of
from gpuhpa_common.kube.client import connect
from gpuhpa_sandbox.processes import free_port
from tests.support.commands import codes, gpuhpa
from tests.support.scripted_node import scripted_node
from tests.support.waiting import eventually
from tests.support.workloads import create, pod

API_SERVICE = "/apis/apiregistration.k8s.io/v1/apiservices/v1beta2.custom.metrics.k8s.io"


async def diagnosed(kube, *expected, labels=""):
    async def check():
        checks = await check_install(Objects(kube), labels)
        assert codes(findings_of(checks)) == sorted(expected), checks
        return checks

    return findings_of(await eventually(check, within=60, every=0.2))


@pytest.fixture
async def repaired_afterwards(sandbox):
    yield
    await sandbox.adapter.register()


async def test_a_sound_install(sandbox, kube):
    await diagnosed(kube)
    result = await gpuhpa(sandbox.control_plane.kubeconfig, "doctor", "-o", "json")
    assert (result.status, result.json["ok"], result.json["findings"]) == (0, True, [])
    assert {check["name"]: check["status"] for check in result.json["checks"]} == {
        "APIService": "ok",
        "Request": "ok",
        "Certificates": "ok",
        "HPA RBAC": "ok",
        # The sandbox's adapter runs in no pod.
        "Adapter RBAC": "skipped",
        "Exporters": "ok",
        "GPU identity": "ok",
    }


async def test_a_user_with_no_rights_still_makes_a_real_request(sandbox):
    async with connect(sandbox.control_plane.kubeconfig_for("nobody")) as client:
        checks = await check_install(Objects(client))
    assert [check.name for check in checks if check.status != "skipped"] == ["Request"]
    assert not findings_of(checks)


async def test_silent_stale_and_duplicated_nodes(sandbox, kube):
    labels = {"nvidia.com/gpu.present": "true", "doctor": "true"}
    async with contextlib.AsyncExitStack() as stack:
        nodes = {
            name: await stack.enter_async_context(
                scripted_node(kube, name, labels=labels, exporter=name != "bare")
            )
            for name in ("bare", "late", "twin-a", "twin-b")
        }
        for name, gpu in {"late": "GPU-own", "twin-a": "GPU-same", "twin-b": "GPU-same"}.items():
            nodes[name].add_gpu(gpu, gpu_utilization=50)
        expected = ["blocking NoExporter", "blocking DuplicateGPU"]
        await diagnosed(kube, *expected, labels="doctor")
        nodes["late"].delay = 60
        silent, stale, twice = await diagnosed(
            kube, *expected, "blocking StaleNode", labels="doctor"
        )
    assert "Pods on bare have no values" in silent.message
    assert "late was last heard 1m" in stale.message
    assert "GPU-same is reported by nodes twin-a, twin-b" in twice.message


async def test_no_gpu_node_and_a_node_whose_gpus_cannot_be_read(sandbox, kube):
    await diagnosed(kube, "warning NoGPUNodes", labels="unwell")
    labels = {"nvidia.com/gpu.present": "true", "unwell": "true"}
    async with scripted_node(kube, "unwell", labels=labels) as node:
        node.add_gpu("GPU-lost", gpu_utilization=50)
        node.devices[0].problem = "it has fallen off the bus"
        (finding,) = await diagnosed(kube, "blocking UnreadableNode", labels="unwell")
    assert "GPU-lost cannot be read: it has fallen off the bus" in finding.message


async def test_the_adapters_rights_are_those_of_the_pods_behind_its_service(
    sandbox, kube, namespace
):
    async def rights_of(home, account):
        service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "behind"}}
        service["spec"] = {"selector": {"app": "behind"}, "ports": [{"port": 443}]}
        adapter = pod("behind", gpus=0, node="none", serviceAccountName=account)
        await create(kube, home, service, adapter)
        try:
            return await check_adapter_rights(Objects(kube), {"namespace": home, "name": "behind"})
        finally:
            for plural in ("services", "pods"):
                await kube.delete(f"/api/v1/namespaces/{home}/{plural}/behind")

    assert (await rights_of("gpuhpa", "gpuhpa")).status == "ok"
    (finding,) = (await rights_of(namespace, "default")).findings
    assert f"{namespace}/default may not list pods, watch pods" in finding.message


async def test_available_while_every_request_fails(sandbox, kube, repaired_afterwards):
    plane = sandbox.control_plane
    await kube.patch(API_SERVICE, {"spec": {"caBundle": plane.front_proxy_ca.bundle}})
    (finding,) = await diagnosed(kube, "blocking RequestFailing")
    assert "caBundle" in finding.fix
    assert (await kube.get(API_SERVICE))["status"]["conditions"][0]["status"] == "True"
    result = await gpuhpa(plane.kubeconfig, "doctor")
    assert result.status == 1
    assert "The install is broken." in result.output


async def test_an_api_that_is_unreachable_or_absent(sandbox, kube, repaired_afterwards):
    await kube.patch(API_SERVICE, {"spec": {"service": {"port": free_port()}}})
    (finding,) = await diagnosed(kube, "blocking APIUnavailable")
    assert "FailedDiscoveryCheck" in finding.message
    for version in ("v1beta1", "v1beta2"):
        await kube.delete(API_SERVICE.replace("v1beta2", version))
    await diagnosed(kube, "warning APINotRegistered")
    await kube.delete(API_SERVICE.replace("v1beta2.custom", "v1beta1.external"))
    await diagnosed(kube, "blocking APINotRegistered")


async def test_an_api_that_another_adapter_serves(sandbox, kube, repaired_afterwards):
    async def discovery(_):
        resources = [{"name": "pods/gpu_utilization", "kind": "MetricValueList", "verbs": ["get"]}]
        return web.json_response({"kind": "APIResourceList", "resources": resources})

    app, port = web.Application(), free_port()
    app.router.add_get("/apis/custom.metrics.k8s.io/v1beta2", discovery)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(sandbox.adapter.serving.certificate, sandbox.adapter.serving.key)
    runner = web.AppRunner(app, shutdown_timeout=0.01)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls).start()
        await kube.patch(API_SERVICE, {"spec": {"service": {"port": port}}})
        (finding,) = await diagnosed(kube, "warning APIOwnedByOther")
        assert "served by gpuhpa/gpuhpa" in finding.message
        assert "type: External" in finding.fix
    finally:
        await runner.cleanup()
