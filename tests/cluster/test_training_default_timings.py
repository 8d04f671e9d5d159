"""Giving way with Kubernetes' own 15 s HPA period and the controller's default timings."""

import time

import pytest

from gpuhpa_sandbox.controller import Controller
from gpuhpa_sandbox.sandbox import start_sandbox
from tests.support import training, workloads
from tests.support.stage import TRAINING, Stage

HPA_PERIOD = 15

pytestmark = [pytest.mark.slow, pytest.mark.own_control_plane]


async def test_higher_priority_work_starts_within_two_hpa_periods(tmp_path, capsys):
    async with start_sandbox(tmp_path, [], HPA_PERIOD) as sandbox:
        await sandbox.controller.process.stop()
        await Controller.start(sandbox.control_plane, timing_flags=())
        stage = Stage(sandbox, "default")
        await stage.add_nodes(8, 8, 8, 8)
        await sandbox.control_plane.apply(
            training.priority_class("polite", 1000, preemptionPolicy="Never")
        )
        job = training.mpi_job("job", 32, TRAINING, **stage.here)
        scaler = training.job_scaler(job)
        await stage.create(job, scaler)
        await stage.reaches(job, 32)
        await stage.condition(scaler, "LoadKnown", "Measured")

        # The second pair arrives just after an HPA period, which is the worst moment.
        waits = []
        for pair in ("ab", "cd"):
            pods = [workloads.pod(name, priorityClassName="polite", **stage.here) for name in pair]
            started = time.monotonic()
            await stage.create(*pods)
            await stage.runs(*pods)
            waits.append(round(time.monotonic() - started, 1))
        with capsys.disabled():
            print(f"\nwaited {waits} s; simulated pods shut down at once")
        assert max(waits) <= 2 * HPA_PERIOD
        assert await stage.sizes(job) == [32, 30, 28]
