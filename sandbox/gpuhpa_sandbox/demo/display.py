"""The demo as a live picture, as plain lines, or as JSON."""

import itertools
import json
import math
from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Table

from gpuhpa_sandbox.demo.script import JOB, STEPS, TARGET, Moment

NOTICE = "The GPUs are simulated. Kubernetes, its HPA and gpuhpa are real."

_BLOCKS = "▁▂▃▄▅▆▇█"
_CHART_WIDTH = 56
_WORKER_ROWS = 5
# The HPA's own.
_TOLERANCE = 0.1


def as_json(moment: Moment) -> str:
    mean = moment.mean
    return json.dumps(
        {
            "t": round(moment.seconds, 1),
            "replicas": moment.replicas,
            "gpu_utilization": None if mean is None else round(mean, 1),
            "total_load": moment.step.total_load,
            "simulated": True,
        }
    )


def as_line(moment: Moment) -> str:
    return (
        f"{moment.seconds:3.0f}s  load {moment.step.total_load}  "
        f"replicas {moment.replicas}  {formula(moment)}"
    )


def formula(moment: Moment) -> str:
    mean, reporting = moment.mean, len(moment.utilization)
    if mean is None:
        return "waiting for the first readings"
    if reporting != moment.replicas:
        return f"{mean:.1f}% on {reporting} of {moment.replicas} workers; the rest are starting"
    if moment.just_resized:
        return f"{mean:.1f}%, which includes load from before the resize"
    wanted = math.ceil(round(reporting * mean / TARGET, 6))
    text = f"ceil({reporting} × {mean:.1f}% / {TARGET}%) = {wanted}"
    is_tolerated = wanted != reporting and abs(mean / TARGET - 1) <= _TOLERANCE
    return f"{text}, but within the HPA's 10% tolerance" if is_tolerated else text


def summary(history: Sequence[Moment]) -> str:
    sizes = (size for size, _ in itertools.groupby(moment.replicas for moment in history))
    return f"The stock HPA took the job through {' → '.join(map(str, sizes))} workers."


def picture(history: Sequence[Moment]) -> RenderableType:
    now, shown = history[-1], history[-_CHART_WIDTH:]
    step = f"step {STEPS.index(now.step) + 1} of {len(STEPS)}: {now.step.title}"
    facts = _grid()
    facts.add_row("Total load", f"[bold]{now.step.total_load}%[/] of one GPU ({step})")
    facts.add_row("HPA formula", formula(now))
    facts.add_row("Replicas", f"[bold green]{now.replicas}")

    charts = _grid()
    charts.add_row("Total load", "[yellow]" + _chart([m.step.total_load for m in shown], 300))
    charts.add_row("Utilization", "[cyan]" + _chart([m.mean for m in shown], 100))
    charts.add_row("Replicas", "[green]" + _chart([m.replicas for m in shown], 6))

    return Panel(
        Group(facts, "", _workers(now), "", charts),
        title=f"PyTorchJob {JOB}: gpu_utilization, target {TARGET}% ({now.seconds:.0f}s)",
        subtitle=NOTICE,
        width=_CHART_WIDTH + 20,
        padding=1,
    )


def _workers(moment: Moment) -> Table:
    table = _grid()
    for index in range(max(moment.replicas, _WORKER_ROWS)):
        value = moment.utilization.get(f"{JOB}-worker-{index}")
        if index >= moment.replicas:
            table.add_row("")
        elif value is None:
            table.add_row(f"worker-{index}", "[dim]starting; no value yet")
        else:
            bar = ProgressBar(100, value, width=44, complete_style="cyan", finished_style="red")
            table.add_row(f"worker-{index}", bar, f"{value:5.1f}%")
    return table


def _grid() -> Table:
    grid = Table.grid(padding=(0, 1))
    grid.add_column(width=13, style="dim")
    return grid


def _chart(values: Sequence[float | None], top: float) -> str:
    highest = len(_BLOCKS) - 1
    return "".join(
        " " if value is None else _BLOCKS[min(round(value / top * highest), highest)]
        for value in values
    )
