"""Turns the kubelet's assignments into GPUs. What cannot be resolved is reported, not guessed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuhpa_exporter.attribution import claims, device_ids
from gpuhpa_exporter.attribution.api import ApiUnavailableError, NodeApi
from gpuhpa_exporter.attribution.api_objects import NVIDIA_DRA_DRIVER, attributes_of
from gpuhpa_exporter.attribution.device_ids import Gpus, UnresolvedError
from gpuhpa_exporter.attribution.pod_resources import Assignment, ClaimedDevice, PluginDevice

_CHOSEN_ELSEWHERE = "HAMi's and Volcano's schedulers choose the real GPU and note it on the pod"


class Grant(NamedTuple):
    """An assignment of a GPU. With a `problem`, `device_id` is the ID as the kubelet gave it."""

    assignment: Assignment
    device_id: str
    problem: str | None = None


def resolve(assignments: Sequence[Assignment], gpus: Gpus, api: NodeApi) -> Iterator[Grant]:
    relevant = [each for each in assignments if _is_gpu(each.device)]
    resolver = _Resolver(relevant, gpus, api)
    for assignment in relevant:
        # Before Kubernetes 1.34 the kubelet lists finished pods too.
        pod = api.pods.loaded().get((assignment.namespace, assignment.pod))
        if pod and pod.has_finished:
            continue
        try:
            found = resolver.find(assignment)
        except (UnresolvedError, ApiUnavailableError) as error:
            yield Grant(assignment, _raw_id(assignment.device), str(error))
        else:
            yield from (Grant(assignment, device_id) for device_id in found)


def _is_gpu(device: PluginDevice | ClaimedDevice) -> bool:
    if isinstance(device, ClaimedDevice):
        return device.driver == NVIDIA_DRA_DRIVER
    return device_ids.is_gpu(device)


def _raw_id(device: PluginDevice | ClaimedDevice) -> str:
    return "/".join(device) if isinstance(device, ClaimedDevice) else device.id


class _Resolver:
    def __init__(self, assignments: Sequence[Assignment], gpus: Gpus, api: NodeApi) -> None:
        self._assignments = assignments
        self._gpus = gpus
        self._api = api
        self._mig_aliases = _mig_aliases(assignments, gpus)

    def find(self, assignment: Assignment) -> list[str]:
        device = assignment.device
        if isinstance(device, ClaimedDevice):
            return [self._find_claimed(device)]
        if card := device_ids.card_of_virtual(device.id):
            names = self._scheduled(assignment, card)
        else:
            names = [self._mig_aliases.get(device_ids.without_replica(device.id), device.id)]
        return [device_ids.find_gpu(name, self._gpus) for name in names]

    def _find_claimed(self, device: ClaimedDevice) -> str:
        try:
            slices = self._api.slices.items().values()
        except ApiUnavailableError as error:
            if error.is_lasting and (found := claims.find_by_name_alone(device.name, self._gpus)):
                return found
            raise
        attributes = attributes_of(slices, device.pool, device.name)
        return claims.find_claimed(device.name, attributes, self._gpus)

    def _scheduled(self, assignment: Assignment, kubelets_card: str) -> list[str]:
        if self._gpus.keys() == {kubelets_card}:
            return [kubelets_card]
        try:
            pod = self._api.pods.items().get((assignment.namespace, assignment.pod))
        except ApiUnavailableError as error:
            raise UnresolvedError(f"{_CHOSEN_ELSEWHERE}, and {error}") from None
        chosen = pod.scheduled_gpus() if pod else []
        containers = list(
            dict.fromkeys(it.container for it in self._assignments if it[:2] == assignment[:2])
        )
        if len(chosen) != len(containers):
            raise UnresolvedError(f"{_CHOSEN_ELSEWHERE}, but it has no note for each container")
        return chosen[containers.index(assignment.container)]


def _mig_aliases(assignments: Sequence[Assignment], gpus: Gpus) -> dict[str, str]:
    """Without NVML, a MIG UUID is matched to an instance by the container that both lead to."""
    named = defaultdict(list)
    for gpu in gpus.values():
        for holder in gpu.named_holders:
            named[holder].append(gpu.id)
    if not named:
        return {}
    held, holders = defaultdict(set), defaultdict(set)
    for namespace, pod, container, device in assignments:
        name = device_ids.without_replica(_raw_id(device))
        if name.startswith("MIG-") and "/" not in name and name not in gpus:
            held[namespace, pod, container].add(name)
            holders[name].add((namespace, pod, container))
    aliases: dict[str, str] = {}
    for holder, names in held.items():
        # Among several that one container has to itself, it does not matter which is which.
        is_sure = len(names) == 1 or all(len(holders[name]) == 1 for name in names)
        if is_sure and len(names) == len(named[holder]):
            aliases.update(zip(sorted(names), sorted(named[holder]), strict=True))
    return aliases
