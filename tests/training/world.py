"""A cluster made of manifests, on which the controller's pure part runs."""

import copy
import itertools

import msgspec

from gpuhpa_adapter.training import objects
from gpuhpa_adapter.training.cluster.pods import PodIndex
from gpuhpa_adapter.training.cluster.snapshot import Snapshot
from gpuhpa_adapter.training.jobs.kinds import KINDS, kind_for
from gpuhpa_adapter.training.planner.history import Timings
from gpuhpa_adapter.training.readings import Reading
from gpuhpa_adapter.training.review import Memories, review
from gpuhpa_adapter.training.scaler import JobScaler
from gpuhpa_adapter.training.subjects import Scalable, find_subjects
from gpuhpa_sandbox.operators import kinds as stand_ins
from gpuhpa_sandbox.operators.job import JobObject
from gpuhpa_sandbox.operators.operator import read_job

GPU = "nvidia.com/gpu"


def node(name, gpus=8, labels=None, cpu="64", **spec):
    allocatable = {GPU: str(gpus), "cpu": cpu, "memory": "1Ti", "pods": "110"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}},
        "spec": spec,
        "status": {"allocatable": allocatable},
    }


class World:
    """Holds the manifests themselves, so a test may change them between passes."""

    def __init__(self, *manifests):
        self.manifests = []
        self.now, self.memories, self.unreadable = 1e9, Memories(), {}
        # Each running pod reads these.
        self.values = {"gpu_utilization": 100}
        self._serials = itertools.count(1)
        self.add(*manifests)

    def add(self, *manifests):
        for manifest in manifests:
            metadata = manifest["metadata"]
            metadata.setdefault("uid", f"uid-{next(self._serials)}")
            if manifest["kind"] not in ("Node", "PriorityClass"):
                metadata.setdefault("namespace", "ml")
            self.manifests.append(manifest)

    def run(self, job, *nodes):
        """Gives a job the pods that the sandbox's operator would. GPU pods take `nodes` in turn."""
        kind = next(each for each in stand_ins.KINDS if each.kind == job["kind"])
        pods = copy.deepcopy(list(read_job(kind, msgspec.convert(job, JobObject)).pods().values()))
        places = iter(nodes)
        for pod in pods:
            has_gpu = "limits" in pod["spec"]["containers"][0].get("resources", {})
            if place := (next(places, "") if has_gpu else nodes[0]):
                pod["spec"]["nodeName"], pod["status"] = place, {"phase": "Running"}
            pod |= {"apiVersion": "v1", "kind": "Pod"}
        self.add(*pods)
        return pods

    def snapshot(self):
        pods, jobs = PodIndex(), {kind: {} for kind in KINDS}
        found = {kind: {} for kind in _TYPES}
        for manifest in self.manifests:
            kind, group = manifest["kind"], manifest["apiVersion"].rpartition("/")[0]
            key = manifest["metadata"].get("namespace", ""), manifest["metadata"]["name"]
            raw = msgspec.json.encode(manifest)
            if kind == "Pod":
                pods.put(key, msgspec.json.decode(raw, type=objects.PodObject))
            elif kind in _TYPES:
                key = (group, *key) if kind == "PodGroup" else key
                found[kind][key] = msgspec.json.decode(raw, type=_TYPES[kind])
            elif job_kind := kind_for(group, kind):
                jobs[job_kind][key] = msgspec.json.decode(raw, type=objects.JobObject)
        return Snapshot(self.now, pods, *found.values(), jobs, self.unreadable)

    def review(self, after=0):
        """One pass. Statuses are written back, and the outcomes returned by JobScaler name."""
        self.now += after
        snapshot = self.snapshot()
        subjects = find_subjects(snapshot)
        names = snapshot.pods.by_namespace.get("ml", {})
        reading = Reading({name: dict.fromkeys(names, v) for name, v in self.values.items()})
        readings = {each.key: reading for each in subjects if isinstance(each, Scalable)}
        outcomes, self.memories = review(snapshot, subjects, readings, self.memories, Timings())
        by_name = {outcome.subject.scaler.metadata.name: outcome for outcome in outcomes}
        for manifest in self.manifests:
            if manifest["kind"] == "JobScaler":
                manifest["status"] = msgspec.to_builtins(
                    by_name[manifest["metadata"]["name"]].status
                )
        return by_name

    def outcome(self, after=0):
        (outcome,) = self.review(after).values()
        return outcome

    def ceiling(self):
        return self.outcome().status.ceiling


# In the order of Snapshot's fields.
_TYPES = {
    "Node": objects.NodeObject,
    "ResourceQuota": objects.ResourceQuota,
    "PriorityClass": objects.PriorityClass,
    "PodGroup": objects.PodGroup,
    "HorizontalPodAutoscaler": objects.Autoscaler,
    "JobScaler": JobScaler,
}


def running(job, scaler, *others, nodes=None):
    """A job of which all workers run on n0, one of two nodes of 8 GPUs."""
    world = World(*(nodes or [node("n0"), node("n1")]), job, scaler, *others)
    world.run(job, *["n0"] * 8)
    return world
