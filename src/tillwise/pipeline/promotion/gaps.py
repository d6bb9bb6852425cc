"""How far a version is ahead of a rival on one objective, and the words for it."""

from dataclasses import dataclass
from typing import Self

from tillwise.models.contract import Check
from tillwise.models.noise import Standing, standing
from tillwise.models.spec import Objective
from tillwise.pipeline.training.bundle import Record


@dataclass(frozen=True)
class Gap:
    objective: Objective
    rival: str  # as a sentence names it
    ours: float
    theirs: float
    noise: float

    @classmethod
    def to_baseline(cls, record: Record, objective: Objective, baseline: str, rival: str = "") -> Self | None:
        """Measure the gap on the version's own test rows, if both sides have a score."""
        metric, theirs = objective.metric, record.baselines.get(baseline, {})
        if metric not in record.metrics or metric not in theirs:
            return None
        noise = record.noise(baseline, metric)
        return cls(objective, rival or baseline, record.metrics[metric], theirs[metric], noise)

    @property
    def lead(self) -> float:
        return self.objective.lead(self.ours, self.theirs)

    @property
    def standing(self) -> Standing:
        return standing(self.lead, max(self.noise, 5e-4 * abs(self.theirs)))  # less would print as 0.0%

    @property
    def size(self) -> str:
        """The gap as a share of the rival's score or, where that is near zero, as a difference."""
        gap = abs(self.lead)
        return f"{gap / abs(self.theirs):.1%}" if gap < 3 * abs(self.theirs) else f"{gap:.4g}"

    def is_within(self, tolerance: float) -> bool:
        """Tell whether it trails by no more than this share of the rival's score, or than the noise."""
        return self.lead >= -max(tolerance * abs(self.theirs), self.noise)

    def sentence(self) -> str:
        opening = f"Its {self.objective.metric} of {self.ours:.4g} is"
        if f"{self.ours:.4g}" == f"{self.theirs:.4g}":
            return f"{opening} the same as that of {self.rival}."
        gap = (
            f"{self.size} {'better' if self.lead > 0 else 'worse'} than the {self.theirs:.4g} of {self.rival}"
        )
        return f"{opening} {gap}{', which is within the noise' * (abs(self.lead) <= self.noise)}."

    def check(self, name: str, tolerance: float) -> Check:
        allowed = f" Up to {100 * tolerance:g}% is allowed." * (self.standing == "worse")
        return Check(name, self.is_within(tolerance), self.sentence() + allowed, self.objective.only_for)
