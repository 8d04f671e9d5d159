"""Findings about a running cluster, from the objects and answers that cause them."""

from dataclasses import replace

import msgspec
import pytest

from gpuhpa_adapter.apitypes.absence import Cause
from gpuhpa_adapter.diagnose.access.metrics import Answer, Gap, Reading
from gpuhpa_adapter.diagnose.explain import arithmetic, pod_checks
from gpuhpa_adapter.diagnose.explain.autoscalers import check_job_scaler
from gpuhpa_adapter.diagnose.explain.measurement import Measurement
from gpuhpa_adapter.diagnose.files.fields import Fields
from gpuhpa_adapter.diagnose.hpa.decision import History, decide
from gpuhpa_adapter.diagnose.hpa.proposals import Outcome, Proposal
from gpuhpa_adapter.diagnose.hpa.spec import read_spec
from gpuhpa_adapter.training import status
from gpuhpa_adapter.training.scaler import JobScaler
from tests.support.commands import codes
from tests.support.workloads import deployment, hpa, pods_metric

SPEC = read_spec(Fields(hpa(deployment("web", 2), pods_metric(70))["spec"]))
READY = (status.READY, "True", "Scaling")


def test_a_selector_that_matches_no_pod():
    assert codes(pod_checks.check_pods(SPEC, []).findings) == ["blocking NoPods"]


@pytest.mark.parametrize(
    ("cause", "expected"),
    [
        (Cause.WARMING_UP, ["note MissingValues"]),
        (Cause.STALE, ["warning MissingValues"]),
        (Cause.NOT_RUNNING, []),
    ],
)
def test_one_pod_without_a_value(cause, expected):
    proposal = Proposal(2, Outcome.WITHIN_TOLERANCE, 70_000, 1.0, 1)
    answer = Answer({"a": Reading(70_000, 1.0)})
    measurement = Measurement(SPEC.metrics[0], answer, proposal, {"b": Gap(cause, "why")})
    assert codes(pod_checks.check_values(measurement, False).findings) == expected


def test_idle_at_the_minimum():
    spec = replace(SPEC, min_replicas=2)
    decision = decide(spec, 2, [1], History(), now=0.0)
    assert codes(arithmetic.check_decision(spec, 2, decision, managed=False)) == ["note AtMinimum"]


@pytest.mark.parametrize(
    ("conditions", "dry_run", "expected"),
    [
        ([], False, ["blocking ControllerFailing"]),
        ([READY], False, []),
        ([READY], True, ["note DryRun"]),
        ([(status.READY, "False", "Finished")], False, ["note JobCondition"]),
        ([READY, (status.HUNG, "True", "NoActivity")], False, ["warning JobCondition"]),
    ],
)
def test_a_job_scalers_conditions(conditions, dry_run, expected):
    job = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    listed = [dict(zip(("type", "status", "reason"), each, strict=True)) for each in conditions]
    source = {
        "metadata": {"name": "web"},
        "spec": {"jobRef": job, "maxReplicas": 4, "dryRun": dry_run},
        "status": {"conditions": listed},
    }
    assert codes(check_job_scaler(msgspec.convert(source, JobScaler)).findings) == expected
