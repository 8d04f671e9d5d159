"""Where the chart is, and how to render it."""

import subprocess
from pathlib import Path

from gpuhpa_sandbox.programs import install

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy" / "helm" / "gpuhpa"


class RenderError(Exception):
    """Carries what Helm printed."""


async def install_helm() -> Path:
    return await install(["kubernetes-helm=4.2"]) / "helm"


def render(helm: Path, *options: str | Path) -> str:
    """Runs `helm template`, which asks no cluster."""
    command: list[str | Path] = [helm, "template", "gpuhpa", CHART, "--namespace=gpuhpa"]
    command += ["--kubeconfig=/dev/null", "--include-crds", *options]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RenderError(done.stderr)
    return done.stdout
