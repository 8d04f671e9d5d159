import json

import pytest
from rich.console import Console

from gpuhpa_sandbox.demo import display
from gpuhpa_sandbox.demo.script import STEPS, Moment


def moment(replicas, *values, **rest):
    by_pod = {f"train-worker-{index}": value for index, value in enumerate(values)}
    return Moment(7.0, STEPS[1], replicas, by_pod, **rest)


@pytest.mark.parametrize(
    ("now", "text"),
    [
        (moment(2), "waiting for the first readings"),
        (moment(2, 100, 100), "ceil(2 × 100.0% / 60%) = 4"),
        (moment(2, 62, 62), "ceil(2 × 62.0% / 60%) = 3, but within the HPA's 10% tolerance"),
        (moment(1, 30, just_resized=True), "30.0%, which includes load from before the resize"),
        (moment(4, 80, 80), "80.0% on 2 of 4 workers; the rest are starting"),
    ],
)
def test_the_formula(now, text):
    assert display.formula(now) == text


def test_json_has_null_where_there_is_no_value():
    assert json.loads(display.as_json(moment(2)))["gpu_utilization"] is None


def test_the_picture_fits_a_small_terminal_and_says_what_is_simulated():
    console = Console(width=80, color_system=None)
    with console.capture() as capture:
        console.print(display.picture([moment(2), moment(3, 90, 80)]))

    text = capture.get()
    assert len(text.splitlines()) <= 24
    assert all(part in text for part in (display.NOTICE, "90.0%", "starting", "300%"))
