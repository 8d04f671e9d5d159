"""The real HPA on external.metrics.k8s.io alone. The GPUs are simulated."""

import pytest

from gpuhpa_common.kube.client import KubeError
from tests.support import workloads
from tests.support.waiting import eventually


@pytest.fixture
async def without_the_custom_api(sandbox, kube):
    for version in ("v1beta1", "v1beta2"):
        await kube.delete(
            f"/apis/apiregistration.k8s.io/v1/apiservices/{version}.custom.metrics.k8s.io"
        )
    yield
    await sandbox.adapter.register()


@pytest.mark.usefixtures("without_the_custom_api")
async def test_the_hpa_scales_on_the_external_api_with_the_custom_one_off(kube, namespace):
    web = workloads.deployment("web", 2, workloads.loaded(total_load=180))
    source = {
        "metric": {
            "name": "gpu_utilization",
            "selector": {"matchLabels": {"app": "web", "window": "5s"}},
        },
        "target": {"type": "AverageValue", "averageValue": "60"},
    }
    hpa = workloads.hpa(web, {"type": "External", "external": source})
    await workloads.create(kube, namespace, web, hpa)

    async def has_settled_at_three():
        status = (await kube.get(workloads.path_of(hpa, namespace)))["status"]
        assert (status.get("currentReplicas"), status["desiredReplicas"]) == (3, 3)
        # A metric that could not be read leaves an empty entry.
        [metric] = status.get("currentMetrics") or [{}]
        return metric.get("external", {}).get("current") == {"averageValue": "60"}

    await eventually(has_settled_at_three, within=90, every=0.2)
    with pytest.raises(KubeError, match=r"404|could not find"):
        await kube.get(workloads.CUSTOM_METRICS)
