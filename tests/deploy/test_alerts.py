from pathlib import Path

from deploy.generate.helm import CHART
from tests.support.prometheus import promtool


async def test_the_alerts_are_well_formed():
    assert "SUCCESS" in await promtool("check", "rules", CHART / "alerts.yaml")


async def test_each_alert_fires_on_its_fault_alone():
    cases = Path(__file__).with_name("alerts_test.yaml")
    assert "SUCCESS" in await promtool("test", "rules", cases)
