"""A kubeconfig that leads to something other than a cluster that the user may read."""

import asyncio
import json

import pytest
from aiohttp import test_utils, web
from typer.testing import CliRunner

from gpuhpa_adapter.cli.main import app


@pytest.fixture
def run(tmp_path):
    """Runs a command against a server that gives one answer to everything."""

    async def run(status, body, *arguments):
        async def answer(_):
            return web.json_response(body, status=status)

        async with test_utils.RawTestServer(answer) as server:
            config = {
                "current-context": "c",
                "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
                "clusters": [{"name": "c", "cluster": {"server": str(server.make_url("/"))}}],
                "users": [{"name": "u", "user": {"token": "t"}}],
            }
            (path := tmp_path / "kubeconfig").write_text(json.dumps(config))
            command = [*arguments, f"--kubeconfig={path}"]
            return await asyncio.to_thread(CliRunner().invoke, app, command)

    return run


@pytest.mark.parametrize("status", [200, 404])
@pytest.mark.parametrize("command", ["doctor", "explain", "top pods", "top nodes"])
async def test_a_server_that_is_no_cluster_is_an_error(run, status, command):
    result = await run(status, {}, *command.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.startswith("error: ")


async def test_doctor_vouches_for_nothing_if_it_may_check_nothing(run):
    result = await run(403, {}, "doctor")
    assert "Verdict: Unknown. 7 checks could not be made." in result.stdout


async def test_a_servers_error_is_printed_as_text(run):
    result = await run(500, {"message": "\x1b[31m[red]x"}, "explain")
    assert (result.exit_code, result.stderr) == (2, "error: \\x1b[31m[red]x\n")
