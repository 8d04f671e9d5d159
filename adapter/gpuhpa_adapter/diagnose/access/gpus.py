"""How many GPUs pods ask for, and which nodes have NVIDIA's."""

import msgspec

from gpuhpa_adapter.diagnose.access.objects import Json
from gpuhpa_adapter.training.footprint import amounts, footprint
from gpuhpa_adapter.training.objects import PodSpec
from gpuhpa_adapter.training.planner.view import gpus_in

# Set by NVIDIA's GPU Operator, also where GPUs are offered through DRA and not as a resource.
_GPU_PRESENT = "nvidia.com/gpu.present"


def requested_gpus(pod: Json) -> int | None:
    """None for a pod with resource claims alone, which may or may not be for GPUs."""
    spec = msgspec.convert(pod["spec"], PodSpec)
    return footprint(spec).gpus or (None if spec.resource_claims else 0)


def has_gpus(node: Json) -> bool:
    labelled = node["metadata"].get("labels", {}).get(_GPU_PRESENT) == "true"
    capacity = node.get("status", {}).get("capacity", {})
    ours = {name: amount for name, amount in capacity.items() if not name.startswith("amd.com/")}
    return labelled or gpus_in(amounts(ours)) > 0
