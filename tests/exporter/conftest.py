import asyncio

import pytest
import pytest_asyncio

from tests.support.exporter import exporter_rig


@pytest_asyncio.fixture(scope="module")
async def scenarios(request):
    """Starts every selected `side_by_side` test of the module, each with a rig of its own."""

    async def play(scenario):
        async with exporter_rig() as rig:
            await scenario(rig)

    selected = [
        item.function.scenario
        for item in request.session.items
        if item.module is request.module and hasattr(item.function, "scenario")
    ]
    tasks = {scenario: asyncio.create_task(play(scenario)) for scenario in selected}
    yield tasks
    for task in tasks.values():
        task.cancel()
    await asyncio.gather(*tasks.values(), return_exceptions=True)


@pytest.fixture
def shared_data(request):
    directory = request.config.rootpath.parent / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("../shared/data, with other projects' output, is absent")
    return directory
