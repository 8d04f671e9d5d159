"""Runs gpuhpa as a user would, without blocking the event loop."""

import asyncio
import contextlib
import json
import os
from typing import NamedTuple

from tests.support.adapter import GPUHPA


class Finished(NamedTuple):
    status: int
    output: str
    errors: str

    @property
    def json(self):
        return json.loads(self.output)


@contextlib.asynccontextmanager
async def running(kubeconfig, *arguments):
    child = await asyncio.create_subprocess_exec(
        *(GPUHPA, *arguments, f"--kubeconfig={kubeconfig}"),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        env=os.environ | {"COLUMNS": "100", "PYTHONIOENCODING": "utf-8", "NO_COLOR": "1"},
    )
    try:
        yield child
    finally:
        if child.returncode is None:
            child.kill()
            # With a full pipe, waiting alone would never end.
            await child.communicate()


async def gpuhpa(kubeconfig, *arguments):
    async with running(kubeconfig, *arguments) as child:
        output, errors = await child.communicate()
    return Finished(child.returncode, output.decode(), errors.decode())


def codes(findings):
    return sorted(f"{finding.severity} {finding.code}" for finding in findings)
