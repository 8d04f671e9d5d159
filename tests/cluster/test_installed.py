"""The demo runs from an install outside the checkout. `make test-install` runs this."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.own_control_plane, pytest.mark.timeout(900)]

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def wheel(directory):
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", directory, cwd=ROOT)
    (built,) = directory.glob("*.whl")
    return built


def git_url(_directory):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_demo_runs_from_an_install(source, tmp_path):
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    run("venv/bin/pip", "install", "--no-compile", source(tmp_path), cwd=tmp_path)

    result = run("venv/bin/gpuhpa-sandbox", "demo", "--json", cwd=tmp_path)

    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert {line["total_load"]: line["replicas"] for line in lines} == {120: 2, 300: 5, 180: 3}
    assert lines[-1]["gpu_utilization"] == 60
    assert 0 not in [line["gpu_utilization"] for line in lines]
    assert "simulated" in result.stderr
