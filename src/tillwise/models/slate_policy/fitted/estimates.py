"""Means over held-out sessions, with intervals that allow for the rows of one session being alike."""

from dataclasses import dataclass

import numpy as np

from tillwise.models.noise import BLOCKS, Standing, margin, printed_standing


@dataclass(frozen=True)
class Estimate:
    value: float
    replicates: np.ndarray  # by block of sessions; their mean is `value`
    # What the error in fitted parameters adds: its effect along each of their independent directions.
    model_error: np.ndarray | float = 0.0

    @classmethod
    def ratio(cls, above: np.ndarray, below: np.ndarray, session: np.ndarray) -> "Estimate":
        """Divide two sums over rows. The replicates are those of the delta method."""
        ids, number = np.unique(session, return_inverse=True)
        block = number * min(BLOCKS, len(ids)) // max(len(ids), 1)
        above, below = np.bincount(block, above), np.bincount(block, below)
        if not below.sum():
            return cls(np.nan, np.full(len(below), np.nan))
        value = above.sum() / below.sum()
        return cls(float(value), value + (above - value * below) / below.mean())

    @classmethod
    def mean(cls, values: np.ndarray, session: np.ndarray) -> "Estimate":
        return cls.ratio(values, np.ones(len(values)), session)

    @property
    def margin(self) -> float:
        """Half the width of the 95% confidence interval."""
        return float(np.hypot(margin(self.replicates), 1.96 * np.linalg.norm(self.model_error)))

    def __sub__(self, other: "Estimate") -> "Estimate":
        """Give the paired difference from an estimate on the same sessions."""
        error = self.model_error - other.model_error
        return Estimate(self.value - other.value, self.replicates - other.replicates, error)

    def against(self, other: "Estimate") -> Standing:
        """Tell whether this is clearly higher, which counts as better, or lower."""
        lead = self - other
        return printed_standing(self.value, other.value, lead.value, lead.margin)
