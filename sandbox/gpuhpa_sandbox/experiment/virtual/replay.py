"""One run of one arm of a scenario."""

import functools
import random

from gpuhpa_sandbox.experiment.measures import Recorder, Run
from gpuhpa_sandbox.experiment.scenario import Scenario
from gpuhpa_sandbox.experiment.virtual.autoscalers import Controller, Hpa
from gpuhpa_sandbox.experiment.virtual.clock import Clock
from gpuhpa_sandbox.experiment.virtual.cluster import Cluster
from gpuhpa_sandbox.experiment.workloads import Arm, TrainingJob, Workload, create_workloads

# Jobs that are not done after this many times the scenario's duration are given up.
PATIENCE = 4
SAMPLES_A_PERIOD = 3


def replay(
    scenario: Scenario,
    arm: Arm,
    seed: int,
    patience: float = PATIENCE,
    jobs_seed: int | None = None,
) -> Run:
    clock, rng = Clock(), random.Random(f"cluster {seed}")
    cluster = Cluster(scenario, clock, rng)
    jobs, service = create_workloads(scenario, arm, seed if jobs_seed is None else jobs_seed)
    recorder = Recorder(scenario, jobs, service)
    period = scenario.timings.hpa_period
    left = len(jobs)

    def submit(workload: Workload) -> None:
        cluster.add(workload)
        if workload is service or arm is Arm.PLAIN:
            Hpa(workload, scenario, cluster, clock, phase=rng.uniform(0, period))

    def tick() -> bool:
        nonlocal left
        for job in [each for each in cluster.workloads if isinstance(each, TrainingJob)]:
            job.progress.advance(clock.now)
            if job.progress.finished_at is not None:
                cluster.remove(job)
                left -= 1
        if clock.now < scenario.duration:
            recorder.sample(clock.now)
        return True

    if arm is Arm.JOB_SCALER:
        Controller(scenario, cluster, clock, rng)
    if service:
        submit(service)
    for job in jobs:
        clock.after(job.spec.arrives_at, functools.partial(submit, job))
    clock.repeat(period / SAMPLES_A_PERIOD, tick)
    clock.after(scenario.duration, recorder.close_window)
    clock.run_until(lambda: clock.now >= scenario.duration * (patience if left else 1) + period)
    return Run(arm, seed, recorder.figures(clock.now), recorder.samples)
