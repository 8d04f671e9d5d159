"""The stand-ins behave enough like a kubelet and like Kubeflow's operator."""

from tests.support import workloads
from tests.support.waiting import eventually

TAINT = {"key": "reserved", "effect": "NoSchedule"}


async def pods_become(kube, namespace, expected):
    async def have_those_phases():
        pods = (await kube.get(f"/api/v1/namespaces/{namespace}/pods"))["items"]
        assert {pod["metadata"]["name"]: pod["status"]["phase"] for pod in pods} == expected
        return True

    await eventually(have_those_phases, every=0.1)


async def test_a_node_hands_out_only_the_gpus_that_it_has(sandbox, add_node, kube, namespace):
    await add_node("small", gpus=2, taints=[TAINT])
    first = workloads.pod("first", gpus=2, node="small")
    await workloads.create(kube, namespace, first)
    await pods_become(kube, namespace, {"first": "Running"})

    queued, forced = (
        workloads.pod("queued", node="small"),
        workloads.pod("forced", nodeName="small"),
    )
    await workloads.create(kube, namespace, queued, forced)
    await pods_become(
        kube, namespace, {"first": "Running", "queued": "Pending", "forced": "Failed"}
    )

    await kube.delete(workloads.path_of(first, namespace))
    await pods_become(kube, namespace, {"queued": "Running", "forced": "Failed"})

    await sandbox.fleet.remove("small")
    await pods_become(kube, namespace, {})


async def test_the_operator_follows_the_scale_subresource(sandbox, kube, namespace):
    job = workloads.pytorch_job("job", 3)
    scale = workloads.path_of(job, namespace) + "/scale"
    await workloads.create(kube, namespace, job)
    await pods_become(kube, namespace, {f"job-worker-{i}": "Running" for i in range(3)})

    await kube.patch(scale, {"spec": {"replicas": 1}})
    await pods_become(kube, namespace, {"job-worker-0": "Running"})

    async def reports_one():
        status = (await kube.get(scale))["status"]
        return status["replicas"] == 1 and status["selector"]

    selector = await eventually(reports_one)
    selected = await kube.get(f"/api/v1/namespaces/{namespace}/pods", {"labelSelector": selector})
    assert len(selected["items"]) == 1

    await kube.patch(workloads.path_of(job, namespace), {"spec": {"runPolicy": {"suspend": True}}})
    await pods_become(kube, namespace, {})
