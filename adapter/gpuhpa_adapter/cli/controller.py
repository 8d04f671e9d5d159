"""`gpuhpa controller`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gpuhpa_adapter.training.planner.history import Timings
from gpuhpa_common.durations import format_duration, parse_duration
from gpuhpa_common.flags import Address, address_option, option, parsed_option
from gpuhpa_common.process import run_until_stopped

_DEFAULTS = Timings()
_INTERVAL = 10.0
_LEASE_DURATION = 15.0
# The longest stabilization window that an HPA accepts.
_LONGEST = 3600.0


def _timing(flag: str, default: float, help_text: str, least: float = 1.0) -> Any:
    def parse(text: str) -> float:
        if not least <= (seconds := parse_duration(text)) <= _LONGEST:
            raise ValueError(f"it must be from {format_duration(least)} to 1h")
        return seconds

    return parsed_option(
        flag, parse, metavar="DURATION", help=help_text, show_default=format_duration(default)
    )


def controller(
    kubeconfig: Annotated[
        Path | None, option("--kubeconfig", help="Default: the pod's service account.")
    ] = None,
    namespace: Annotated[
        str | None, option("--namespace", help="Where its Lease is. Default: its own.")
    ] = None,
    shrink_after: Annotated[
        float,
        _timing(
            "--shrink-after",
            _DEFAULTS.shrink_after,
            "How long the load must stay low before a job shrinks. Longer than any checkpoint.",
        ),
    ] = _DEFAULTS.shrink_after,
    grow_after: Annotated[
        float,
        _timing("--grow-after", _DEFAULTS.grow_after, "How long it must stay high to grow.", 0),
    ] = _DEFAULTS.grow_after,
    settle_time: Annotated[
        float,
        _timing(
            "--settle-time",
            _DEFAULTS.settle_time,
            "How long a job takes to show its usual load after a resize.",
        ),
    ] = _DEFAULTS.settle_time,
    pending_timeout: Annotated[
        float,
        _timing(
            "--pending-timeout",
            _DEFAULTS.pending_timeout,
            "How long pods that seem to fit may stay Pending before they are given up.",
        ),
    ] = _DEFAULTS.pending_timeout,
    interval: Annotated[
        float, _timing("--interval", _INTERVAL, "Between readings of each job's load.", 0.1)
    ] = _INTERVAL,
    lease_duration: Annotated[
        float,
        _timing("--lease-duration", _LEASE_DURATION, "How long a dead leader is waited for."),
    ] = _LEASE_DURATION,
    metrics_listen: Annotated[
        Address | None,
        address_option("--metrics-listen", help="Serve /metrics and /healthz over HTTP here."),
    ] = None,
) -> None:
    """Run the JobScalers: keep each training job's HPA within what is safe and what fits."""
    if settle_time < 2 * interval:
        raise typer.BadParameter(
            "it must be at least twice --interval, or every reading would follow a gap",
            param_hint="--settle-time",
        )
    from gpuhpa_adapter.training.controller import main

    timings = Timings(shrink_after, grow_after, settle_time, pending_timeout)
    settings = main.Settings(
        kubeconfig, namespace, metrics_listen, interval, lease_duration, timings
    )
    run_until_stopped(lambda stop: main.run(settings, stop))
