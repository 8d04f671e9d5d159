"""The PyTorchJob example's script under the real torchrun, on CPU. Run by `make test-training`."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "deploy" / "examples" / "training"
TORCHRUN = ROOT / ".venv-torch" / "bin" / "torchrun"
PATIENCE = 180

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.fixture
def network():
    """A prefix that runs a command on a private network, as torch listens on every interface."""
    script = "ip link set lo up && echo ready && exec cat"
    command = ["unshare", "--map-root-user", "--net", "sh", "-c", script]
    environment = {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, **pipes) as holder:
        assert holder.stdout.readline(), "this test needs user namespaces and iproute2"
        yield ["nsenter", f"--target={holder.pid}", "--user", "--net", "--preserve-credentials"]


@pytest.fixture
def start_worker(network, tmp_path):
    """Starts torchrun with the settings that the operator derives from the example's manifest."""
    job = next(yaml.safe_load_all((EXAMPLES / "pytorchjob.yaml").read_text()))["spec"]
    policy = job["elasticPolicy"]
    container = job["pytorchReplicaSpecs"]["Worker"]["template"]["spec"]["containers"][0]
    environment = {
        "PATH": os.environ["PATH"],
        "PET_NNODES": f"{policy['minReplicas']}:{policy['maxReplicas']}",
        "PET_NPROC_PER_NODE": str(policy["nProcPerNode"]),
        "PET_MAX_RESTARTS": str(policy["maxRestarts"]),
        "PET_RDZV_BACKEND": policy["rdzvBackend"],
        "PET_RDZV_ENDPOINT": "127.0.0.1:23456",
        "PET_LOCAL_ADDR": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        **{variable["name"]: variable["value"] for variable in container.get("env", ())},
    }
    script = [EXAMPLES / "train.py", f"--checkpoint={tmp_path / 'state.pt'}"]
    small = ["--width=32", "--batch=32", "--checkpoint-every=200"]
    workers = []

    def start():
        # The default wait for latecomers is 30 s.
        rendezvous = f"--rdzv-conf=last_call_timeout=3,is_host={not workers}"
        with (tmp_path / "log").open("a") as log:
            command = [*network, TORCHRUN, rendezvous, *script, *small]
            workers.append(subprocess.Popen(command, env=environment, stdout=log, stderr=log))
        return workers[-1]

    yield start
    for worker in workers:
        worker.terminate()
    for worker in workers:
        worker.wait(60)
    print((tmp_path / "log").read_text()[-6000:])


async def test_it_goes_from_2_to_3_to_2_workers_and_resumes_each_time(start_worker, tmp_path):
    def progress():
        lines = re.findall(
            r"(starting after|saved) step (\d+) with (\d+) workers(?:, loss ([\d.]+))?",
            (tmp_path / "log").read_text(),
        )
        return [(what, int(step), int(workers), loss) for what, step, workers, loss in lines]

    def is_saving_with(workers):
        return [(line[0], line[2]) for line in progress()[-3:]] == [("saved", workers)] * 3

    survivors = [start_worker(), start_worker()]
    await eventually(lambda: is_saving_with(2), within=PATIENCE)
    third = start_worker()
    await eventually(lambda: is_saving_with(3), within=PATIENCE)
    third.send_signal(signal.SIGTERM)
    await eventually(lambda: is_saving_with(2), within=PATIENCE)

    lines = progress()
    starts = [index for index, line in enumerate(lines) if line[0] == "starting after"]
    assert [lines[index][2] for index in starts] == [2, 3, 2]
    assert lines[0][1] == 0
    for index in starts[1:]:
        # A worker may have been ended between saving and saying so.
        assert lines[index][1] - lines[index - 1][1] in (0, 200)
        # The weights came back too, not just the step.
        assert float(lines[index + 1][3]) < float(lines[1][3])
    assert [worker.poll() for worker in survivors] == [None, None]
