"""What is plotted of a run."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from gpuhpa_sandbox.experiment.measures import Run
from gpuhpa_sandbox.experiment.report import charts
from gpuhpa_sandbox.experiment.report.charts import BLUE, GREEN, GREY, ORANGE, RED, Line
from gpuhpa_sandbox.experiment.results import Results
from gpuhpa_sandbox.experiment.scenario import Scenario
from gpuhpa_sandbox.experiment.workloads import Arm

_ARM_COLOURS = {Arm.FIXED: GREY, Arm.PLAIN: ORANGE, Arm.JOB_SCALER: BLUE}
_JOB_COLOURS = (BLUE, ORANGE, GREEN, RED, "#cc79a7", "#56b4e9")
_MOST_JOBS_NAMED = 2


def over_time(scenario: Scenario, runs: Mapping[str, Run]) -> Iterator[list[str]]:
    """Rows of charts, with a column for each labelled run. A row shares its scale."""
    duration = scenario.duration
    samples = [sample for run in runs.values() for sample in run.samples]
    rows = (
        ("GPUs, % of cluster", lambda run: _gpus(scenario, run), 100),
        (
            "workers per job",
            lambda run: _workers(scenario, run),
            max(max(s.workers) for s in samples),
        ),
        ("pending jobs", _pending, max(sample.pending_jobs for sample in samples)),
    )
    for subject, lines, top in rows:
        yield [
            charts.chart(f"{label}: {subject}", lines(run), duration, top)
            for label, run in runs.items()
        ]


def _gpus(scenario: Scenario, run: Run) -> list[Line]:
    lines = [
        Line("real load", ORANGE, [sample.load for sample in run.samples], 1.1),
        Line("allocated", BLUE, [sample.allocation for sample in run.samples]),
    ]
    if scenario.service:
        share = [100 * sample.service_pods / scenario.gpus for sample in run.samples]
        lines.append(Line("running the service", GREEN, share))
    return lines


def _workers(scenario: Scenario, run: Run) -> list[Line]:
    named = len(scenario.jobs) <= _MOST_JOBS_NAMED
    colours = itertools.cycle(_JOB_COLOURS)
    return [
        Line(job.name * named, next(colours), [s.workers[index] for s in run.samples], 1.1)
        for index, job in enumerate(scenario.jobs)
    ]


def _pending(run: Run) -> list[Line]:
    return [Line("", RED, [sample.pending_jobs for sample in run.samples])]


def headline(everything: Sequence[Results]) -> str:
    """Pending jobs in the first scenario without a service, and allocation in the first with."""
    panels: dict[bool, str] = {}
    for results in everything:
        beside = results.scenario.service is not None
        lines = []
        for arm, colour in _ARM_COLOURS.items():
            samples = results.of(arm)[0].samples
            values = [s.allocation if beside else s.pending_jobs for s in samples]
            lines.append(Line(arm, colour, values))
        title = (
            "Beside a service: % of GPUs allocated" if beside else "Competing jobs: jobs pending"
        )
        top = 100 if beside else max(max(line.values) for line in lines)
        drawn = charts.chart(f"{title} (simulated)", lines, results.scenario.duration, top)
        panels.setdefault(beside, drawn)
    return charts.side_by_side("Simulated results of three ways to size jobs", [*panels.values()])
