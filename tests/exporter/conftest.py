import asyncio

import pytest_asyncio

from tests.support.exporter import exporter_rig


@pytest_asyncio.fixture(scope="package")
async def scenarios(request):
    """Starts every selected `side_by_side` test, each with a rig of its own."""

    async def play(scenario, turn):
        # Spread out, because starting an exporter takes most of a second of CPU.
        await asyncio.sleep(0.5 * turn)
        async with exporter_rig() as rig:
            await scenario(rig)

    selected = [
        item.function.scenario
        for item in request.session.items
        if hasattr(getattr(item, "function", None), "scenario")
    ]
    tasks = {
        scenario: asyncio.create_task(play(scenario, n)) for n, scenario in enumerate(selected)
    }
    yield tasks
    for task in tasks.values():
        task.cancel()
    await asyncio.gather(*tasks.values(), return_exceptions=True)
