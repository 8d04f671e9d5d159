"""The real pynvml, over the C double or a real card, drives the real HPA."""

import pytest

from gpuhpa_common.catalogue import MEMORY_USED_BYTES, POWER_WATTS
from tests.support import workloads
from tests.support.cuda import cuda_load, whole_gpu_or_skip
from tests.support.exporter import exporter_rig, holding_in, value_of
from tests.support.kubelet import pod
from tests.support.nvml import NvmlDouble, gpu, gpu_uuid
from tests.support.waiting import eventually

RESERVED = [{"key": "reserved", "effect": "NoSchedule"}]


async def test_the_c_double_scales_a_deployment_to_three(add_node, kube, namespace, tmp_path):
    numbers = range(0x100, 0x106)
    nvml = NvmlDouble(tmp_path / "nvml")
    nvml.set(*map(gpu, numbers))
    node = await add_node(
        "nvml-double",
        gpus=[gpu_uuid(number) for number in numbers],
        taints=RESERVED,
        simulated_gpus=False,
        exporter_environment=nvml.environment,
    )
    deployment = workloads.deployment("serve", replicas=2, node=node.name)
    hpa = workloads.hpa(deployment, workloads.pods_metric(60))
    await workloads.create(kube, namespace, deployment, hpa)
    sizes = set()

    async def three_pods_share_180():
        held = [uuid for each in node.kubelet.admitted.values() for uuid in each.gpu_ids]
        share = 180 // max(2, len(held))
        nvml.set(*(gpu(n, util=share if gpu_uuid(n) in held else 0) for n in numbers))
        sizes.add(size := await workloads.replicas_of(kube, namespace, deployment))
        values = await workloads.pod_values(kube, namespace)
        assert (size, list(values.values())) == (3, [60, 60, 60])
        return True

    await eventually(three_pods_share_180, within=120, every=0.2)
    assert 2 in sizes


@pytest.mark.gpu
async def test_a_real_card_under_cuda_load_scales_a_deployment_up(add_node, kube, namespace):
    uuid = whole_gpu_or_skip()
    node = await add_node("real-gpu", gpus=[uuid], taints=RESERVED, simulated_gpus=False)
    deployment = workloads.deployment("serve", replicas=1, node=node.name)
    hpa = workloads.hpa(deployment, workloads.pods_metric(40), max_replicas=2)

    async def is_busy_and_has_grown():
        values = await workloads.pod_values(kube, namespace)
        size = await workloads.replicas_of(kube, namespace, deployment)
        return size == 2 and max(values.values(), default=0) > 90

    with cuda_load(uuid):
        await workloads.create(kube, namespace, deployment, hpa)
        await eventually(is_busy_and_has_grown, within=120, every=0.5)


@pytest.mark.gpu
async def test_a_real_card_reads_full_half_and_no_load():
    uuid = whole_gpu_or_skip()
    async with exporter_rig() as rig:
        rig.kubelet.pods = [pod("trainer", uuid)]
        await rig.start(environment={})

        async def reads(low, high):
            return await rig.until_frame(
                lambda it: low <= value_of(holding_in(it, "trainer").whole.readings) <= high
            )

        with cuda_load(uuid, 1.0):
            readings = holding_in(await reads(90, 100), "trainer").whole.readings
        assert value_of(readings, MEMORY_USED_BYTES) > 0
        assert value_of(readings, POWER_WATTS) > 0
        await reads(0, 2)
        with cuda_load(uuid, 0.5):
            await rig.until_frame(
                lambda it: (
                    40 <= value_of(holding_in(it, "trainer").whole.readings, window=15) <= 60
                    and 40 <= value_of(holding_in(it, "trainer").whole.readings) <= 60
                )
            )
