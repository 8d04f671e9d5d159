import pytest
from hypothesis import HealthCheck, settings

from deploy.generate.helm import install_helm

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
async def helm():
    return await install_helm()
