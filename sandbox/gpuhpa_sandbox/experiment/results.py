"""All the runs of one scenario, and comparisons between its arms."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpuhpa_sandbox.experiment.measures import MEASURES, UNFINISHED, Measure, Run
from gpuhpa_sandbox.experiment.scenario import Scenario
from gpuhpa_sandbox.experiment.workloads import Arm


@dataclass(frozen=True)
class Loss:
    measure: Measure
    to: Arm
    seeds: int


@dataclass(frozen=True)
class Results:
    scenario: Scenario
    runs: Sequence[Run]

    @property
    def seeds(self) -> int:
        return len(self.of(Arm.FIXED))

    @property
    def measures(self) -> list[Measure]:
        present = [measure for measure in MEASURES if measure in self.runs[0].figures]
        all_finish = not any(run.figures[UNFINISHED] for run in self.runs)
        return [measure for measure in present if not (measure is UNFINISHED and all_finish)]

    def of(self, arm: Arm) -> list[Run]:
        return sorted((run for run in self.runs if run.arm is arm), key=lambda run: run.seed)

    def values(self, arm: Arm, measure: Measure) -> list[float]:
        return [run.figures[measure] for run in self.of(arm)]

    def mean(self, arm: Arm, measure: Measure) -> float:
        return statistics.fmean(self.values(arm, measure))

    def ratios(self, measure: Measure, against: Arm) -> list[float]:
        """JobScaler's figure over the other arm's, seed by seed."""
        pairs = zip(
            self.values(Arm.JOB_SCALER, measure), self.values(against, measure), strict=True
        )
        return [ours / theirs if theirs else float("inf") for ours, theirs in pairs]

    def losses(self) -> Iterator[Loss]:
        """Every measure on which JobScaler's mean is worse, however slightly."""
        for measure in self.measures:
            ours = self.values(Arm.JOB_SCALER, measure)
            for arm in (Arm.FIXED, Arm.PLAIN):
                pairs = zip(ours, self.values(arm, measure), strict=True)
                leads = [round((one - other) * measure.better.value, 6) for one, other in pairs]
                if sum(leads) < 0:
                    yield Loss(measure, arm, sum(lead < 0 for lead in leads))
