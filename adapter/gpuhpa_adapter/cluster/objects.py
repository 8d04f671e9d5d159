"""The few fields of pods and owners that are kept, and how they are read from the API's JSON."""

import functools
from datetime import datetime

import msgspec

from gpuhpa_adapter.apitypes.quantity import parse_quantity

_MAX_GPUS_A_CONTAINER = 1024


class OwnerReference(msgspec.Struct, rename="camel", frozen=True, gc=False):
    api_version: str
    kind: str
    name: str
    uid: str


class Owner(msgspec.Struct, eq=False, gc=False):
    """Any object but a pod: a workload, a node or a namespace."""

    namespace: str
    name: str
    uid: str
    labels: dict[str, str]
    owners: tuple[OwnerReference, ...]


class Pod(msgspec.Struct, eq=False, gc=False):
    """Never changed: each update makes a new Pod."""

    namespace: str
    name: str
    uid: str
    labels: dict[str, str]
    owners: tuple[OwnerReference, ...]
    node: str
    phase: str
    ready: bool
    terminating: bool
    # On the adapter's monotonic clock.
    created_at: float
    # When its containers first ran, on its node's wall clock.
    started_on_node: float | None
    # Container names with the GPUs that they appear to ask for. What they hold is the node's word.
    requests: tuple[tuple[str, int], ...]
    # It has a DRA claim, which may or may not be for a GPU.
    has_claims: bool

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    def requested_gpus(self, container: str | None) -> int:
        return sum(count for name, count in self.requests if container in (None, name))

    def may_hold_gpus(self, container: str | None) -> bool:
        return self.has_claims or bool(self.requested_gpus(container))


class _Wire(msgspec.Struct, rename="camel", frozen=True, gc=False):
    pass


class _Metadata(_Wire, frozen=True):
    name: str
    uid: str
    creation_timestamp: datetime
    namespace: str = ""
    labels: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    deletion_timestamp: str | None = None


class _Resources(_Wire, frozen=True):
    limits: dict[str, str] = {}


class _Container(_Wire, frozen=True):
    name: str
    resources: _Resources = _Resources()
    restart_policy: str = ""


class _PodSpec(_Wire, frozen=True):
    node_name: str = ""
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    resource_claims: tuple[_Wire, ...] = ()


class _Condition(_Wire, frozen=True):
    type: str
    status: str


class _Run(_Wire, frozen=True):
    started_at: datetime | None = None


class _State(_Wire, frozen=True):
    running: _Run = _Run()
    terminated: _Run = _Run()


class _ContainerStatus(_Wire, frozen=True):
    state: _State = _State()
    last_state: _State = _State()
    restart_count: int = 0


class _PodStatus(_Wire, frozen=True):
    phase: str = "Pending"
    start_time: datetime | None = None
    conditions: tuple[_Condition, ...] = ()
    container_statuses: tuple[_ContainerStatus, ...] = ()


class OwnerJson(_Wire, frozen=True):
    metadata: _Metadata


class PodJson(_Wire, frozen=True):
    metadata: _Metadata
    spec: _PodSpec = _PodSpec()
    status: _PodStatus = _PodStatus()


@functools.lru_cache(maxsize=8192)
def shared(text: str) -> str:
    """One copy for all the pods that repeat it. The table behind `sys.intern` would only grow."""
    return text


def slim_owner(owner: OwnerJson) -> Owner:
    metadata = owner.metadata
    return Owner(
        shared(metadata.namespace),
        metadata.name,
        metadata.uid,
        _shared_labels(metadata.labels),
        metadata.owner_references,
    )


def slim_pod(pod: PodJson, server_to_monotonic: float) -> Pod:
    """`server_to_monotonic` is added to a time on the API server's clock."""
    metadata, status = pod.metadata, pod.status
    sidecars = [each for each in pod.spec.init_containers if each.restart_policy == "Always"]
    counts = ((each.name, _gpus(each)) for each in (*pod.spec.containers, *sidecars))
    return Pod(
        namespace=shared(metadata.namespace),
        name=metadata.name,
        uid=metadata.uid,
        labels=_shared_labels(metadata.labels),
        owners=tuple(map(_shared_reference, metadata.owner_references)),
        node=shared(pod.spec.node_name),
        phase=shared(status.phase),
        ready=_Condition("Ready", "True") in status.conditions,
        terminating=metadata.deletion_timestamp is not None,
        created_at=metadata.creation_timestamp.timestamp() + server_to_monotonic,
        started_on_node=_started(status),
        requests=tuple((shared(name), count) for name, count in counts if count),
        has_claims=bool(pod.spec.resource_claims),
    )


def is_gpu_resource(name: str) -> bool:
    """A guess from the name, for pods that their node has not reported."""
    domain, _, resource = name.rpartition("/")
    is_accounting_unit = "mem" in resource or "core" in resource
    is_mig = domain == "nvidia.com" and resource.startswith("mig-")
    return is_mig or ("gpu" in resource and not is_accounting_unit)


def _gpus(container: _Container) -> int:
    limits = container.resources.limits
    try:
        count = sum(int(parse_quantity(limits[name])) for name in limits if is_gpu_resource(name))
    except ValueError:
        # Kubernetes accepts exponents that no node could satisfy.
        return _MAX_GPUS_A_CONTAINER
    return min(count, _MAX_GPUS_A_CONTAINER)


def _started(status: _PodStatus) -> float | None:
    # `startTime` comes before the image pull, which can take longer than the whole warm-up.
    starts = filter(None, map(_earliest_known_start, status.container_statuses))
    started = max(starts, default=status.start_time)
    return started.timestamp() if started else None


def _earliest_known_start(container: _ContainerStatus) -> datetime | None:
    if container.restart_count:
        return container.last_state.terminated.started_at
    return container.state.running.started_at or container.state.terminated.started_at


def _shared_labels(labels: dict[str, str]) -> dict[str, str]:
    return {shared(key): shared(value) for key, value in labels.items()}


def _shared_reference(reference: OwnerReference) -> OwnerReference:
    return OwnerReference(*map(shared, msgspec.structs.astuple(reference)))
