import json

import pytest

from gpuhpa_common.kube.client import connect
from gpuhpa_common.process import StartupError


@pytest.fixture
def with_plugin(tmp_path):
    """A kubeconfig whose exec plugin is a shell script. Its server is never dialled."""

    def write(script):
        plugin = {"apiVersion": "v1", "command": "sh", "args": ["-c", script]}
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": "https://cluster.invalid"}}],
            "users": [{"name": "u", "user": {"exec": plugin}}],
        }
        (path := tmp_path / "kubeconfig").write_text(json.dumps(config))
        return path

    return write


async def test_a_failing_plugin_is_reported_once(with_plugin, caplog):
    with pytest.raises(StartupError, match="please log in"):
        async with connect(with_plugin("echo please log in >&2; exit 1")):
            pass
    assert "please log in" not in caplog.text


async def test_a_plugins_fault_that_is_not_raised_is_still_logged(with_plugin, caplog):
    output = json.dumps({"apiVersion": "v1", "kind": "ExecCredential", "status": {}})
    async with connect(with_plugin(f"echo '{output}'")):
        assert "missing token" in caplog.text
