"""One control plane for the whole session, started by the first test that needs it.

The simulation runs on the tests' event loop, so a test must not block that loop.
"""

import itertools
import re
from pathlib import Path

import pytest

from gpuhpa_sandbox.control_plane.plane import start_control_plane
from tests.support.waiting import eventually

HERE = Path(__file__).parent
REAL_CRDS = HERE.parents[2] / "shared" / "data" / "crds"
LOG_LINES_SHOWN = 25

_log_directory = pytest.StashKey[Path]()
_namespace_serials = itertools.count(1)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(HERE):
            item.add_marker(pytest.mark.xdist_group("cluster"))
    # These must be over before the shared control plane starts.
    items.sort(key=lambda item: item.get_closest_marker("own_control_plane") is None)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    directory = item.config.stash.get(_log_directory, None)
    if report.failed and directory:
        for log in sorted(directory.glob("*.log")):
            lines = log.read_text(errors="replace").splitlines()[-LOG_LINES_SHOWN:]
            report.sections.append((str(log), "\n".join(line[:400] for line in lines)))
    return report


@pytest.fixture(scope="session")
async def control_plane(tmp_path_factory, pytestconfig):
    directory = tmp_path_factory.mktemp("sandbox")
    pytestconfig.stash[_log_directory] = directory / "logs"
    async with start_control_plane(directory, sorted(REAL_CRDS.glob("*.yaml"))) as plane:
        yield plane


@pytest.fixture(scope="session")
def kube(control_plane):
    """An administrator's client."""
    return control_plane.client


@pytest.fixture
async def new_namespace(control_plane, kube, request):
    """Makes namespaces. Afterwards their pods are gone, so their GPUs are free."""
    stem = re.sub("[^a-z0-9]+", "-", request.node.name.lower().removeprefix("test_"))[:30]
    names = []

    async def create():
        name = f"{stem.strip('-')}-{next(_namespace_serials)}"
        await control_plane.create_namespace(name)
        names.append(name)
        return name

    async def is_emptied(name):
        pods = f"/api/v1/namespaces/{name}/pods"
        return not (await kube.delete(pods, {"gracePeriodSeconds": 0}))["items"]

    yield create
    # The namespace controller waits 5 s before it starts, but no pod can be created from here on.
    existing = (await kube.get("/api/v1/namespaces"))["items"]
    for item in existing:
        if item["metadata"]["name"] in names and item["status"]["phase"] == "Active":
            await kube.delete(f"/api/v1/namespaces/{item['metadata']['name']}")
    for name in names:
        await eventually(lambda name=name: is_emptied(name))


@pytest.fixture
async def namespace(new_namespace):
    return await new_namespace()
