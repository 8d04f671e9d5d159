"""The verified HPA model and the product's planner, wired to the virtual cluster."""

import random
import statistics
from dataclasses import replace

from gpuhpa_adapter.diagnose.files.fields import Fields
from gpuhpa_adapter.diagnose.hpa import proposals
from gpuhpa_adapter.diagnose.hpa.decision import History, decide, tolerance_of
from gpuhpa_adapter.diagnose.hpa.spec import HpaSpec, Reference, read_behavior
from gpuhpa_adapter.training.planner import view
from gpuhpa_adapter.training.planner.plan import Decision, Memory, plan
from gpuhpa_adapter.training.readings import QUORUM
from gpuhpa_sandbox.experiment.scenario import Scenario, Timings
from gpuhpa_sandbox.experiment.virtual.clock import Clock
from gpuhpa_sandbox.experiment.virtual.cluster import Cluster
from gpuhpa_sandbox.experiment.workloads import Service, TrainingJob, Workload
from gpuhpa_sandbox.objects import GPU_RESOURCE

# As in `gpuhpa controller`: its pause after a change.
_REACTION_SECONDS = 0.25


def readings(workload: Workload, now: float, timings: Timings) -> dict[str, float]:
    """By pod. Pods that started together read alike, and so do all that started long ago."""
    long_ago = now - timings.warm_up - timings.metric_window
    starts = {pod.name: max(pod.started_at or 0.0, long_ago) for pod in workload.running}
    values = {start: workload.reading(start, now, timings) for start in set(starts.values())}
    return {name: value for name, start in starts.items() if (value := values[start]) is not None}


class Hpa:
    """Syncs once a period from its creation. A change of its spec brings no sync forward."""

    def __init__(
        self, workload: Workload, scenario: Scenario, cluster: Cluster, clock: Clock, phase: float
    ) -> None:
        target = Reference("", "", workload.name)
        self.spec = HpaSpec(target, workload.min_size, workload.max_size, ())
        self._workload = workload
        self._scenario = scenario
        self._cluster = cluster
        self._clock = clock
        self._history = History.first_seen(workload.size, clock.now + phase)
        clock.repeat(scenario.timings.hpa_period, self._sync, phase)

    def _sync(self) -> bool:
        workload, now, timings = self._workload, self._clock.now, self._scenario.timings
        if workload.size == 0:
            return False
        pods = [
            proposals.Pod(pod.name, "Pending" if pod.started_at is None else "Running")
            for pod in workload.pods.values()
            if pod.deleted_at is None
        ]
        values = {name: round(v * 1000) for name, v in readings(workload, now, timings).items()}
        scale = proposals.Scale(workload.size, len(workload.running))
        target = round(self._scenario.target * 1000)
        proposal = proposals.propose_from_pods(target, scale, pods, values, tolerance_of(self.spec))
        asked = [proposal.replicas if proposal else None]
        decision = decide(
            self.spec, workload.size, asked, self._history, now, timings.downscale_window
        )
        self._history = decision.history
        if decision.replicas != workload.size:
            workload.resize(decision.replicas)
            self._cluster.reconcile(workload)
        return True


class Controller:
    """Does for the planner what `gpuhpa controller` does, with no API in between."""

    def __init__(
        self, scenario: Scenario, cluster: Cluster, clock: Clock, rng: random.Random
    ) -> None:
        self._scenario = scenario
        self._cluster = cluster
        self._clock = clock
        self._rng = rng
        self._memory = Memory()
        self._hpas: dict[str, Hpa] = {}
        self._decisions: dict[str, Decision] = {}
        self._values: dict[str, dict[str, float]] = {}
        self._is_due = False
        cluster.on_change = self._wake
        clock.repeat(scenario.timings.interval, self._poll)

    def _wake(self) -> None:
        if not self._is_due:
            self._is_due = True
            self._clock.after(_REACTION_SECONDS, self._pass)

    def _jobs(self) -> list[TrainingJob]:
        return [each for each in self._cluster.workloads if isinstance(each, TrainingJob)]

    def _poll(self) -> bool:
        now, timings = self._clock.now, self._scenario.timings
        self._values = {job.name: readings(job, now, timings) for job in self._jobs()}
        self._pass()
        return True

    def _pass(self) -> None:
        self._is_due = False
        jobs, timings = self._jobs(), self._scenario.timings
        seen = view.Cluster(self._nodes(), [self._job(job) for job in jobs], self._waiting())
        result = plan(seen, self._memory, self._clock.now, timings.planner)
        self._memory = result.memory
        for job in jobs:
            self._apply(job, result.decisions[job.name])

    def _apply(self, job: TrainingJob, decision: Decision) -> None:
        if decision == self._decisions.get(job.name):
            return
        self._decisions[job.name] = decision
        if job.name not in self._hpas:
            phase = self._rng.uniform(0, self._scenario.timings.hpa_period)
            self._hpas[job.name] = Hpa(job, self._scenario, self._cluster, self._clock, phase)
        hpa = self._hpas[job.name]
        hpa.spec = replace(
            hpa.spec,
            min_replicas=decision.floor,
            max_replicas=decision.ceiling,
            behavior=read_behavior(Fields(decision.behavior)),
        )

    def _nodes(self) -> list[view.Node]:
        leaving, reserved = self._cluster.leaving, self._cluster.reserved
        return [
            view.Node(
                name,
                free={GPU_RESOURCE: free + leaving[name] - reserved[name]},
                leaving={GPU_RESOURCE: leaving[name]},
            )
            for name, free in self._cluster.free.items()
        ]

    def _job(self, job: TrainingJob) -> view.Job:
        live = [pod for pod in job.pods.values() if pod.deleted_at is None]
        live.sort(key=lambda pod: int(pod.name))
        polled = self._values.get(job.name, {})
        values = [polled[pod.name] for pod in live if pod.is_running and pod.name in polled]
        is_known = values and len(values) >= QUORUM * len(job.running)
        return view.Job(
            key=job.name,
            floor=job.min_size,
            maximum=job.max_size,
            target=self._scenario.target,
            size=job.size,
            worker=[view.PodShape({GPU_RESOURCE: job.gpus_per_pod})],
            placed=[(pod.node,) for pod in live if pod.node],
            started=len(job.running),
            load=view.Load(statistics.fmean(values)) if is_known else None,
        )

    def _waiting(self) -> list[view.Waiting]:
        shape = view.PodShape({GPU_RESOURCE: Service.gpus_per_pod})
        return [
            view.Waiting(f"service/{pod.name}", service.priority, [shape])
            for service in self._cluster.workloads
            if isinstance(service, Service)
            for pod in service.pods.values()
            if pod.node is None and pod not in self._cluster.nominated
        ]
