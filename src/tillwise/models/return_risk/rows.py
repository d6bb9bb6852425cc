"""Builds training rows that know nothing of their own future."""

from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd

from tillwise.models.contract import Callbacks
from tillwise.models.return_risk.classifier import features_of
from tillwise.models.return_risk.dataset import ReturnRiskDataset
from tillwise.models.return_risk.delay import kept_weight, outcomes, overall_rate
from tillwise.models.return_risk.effects import Effects, EffectsFitter
from tillwise.models.return_risk.features import FeatureBuilder
from tillwise.models.return_risk.history import History
from tillwise.models.return_risk.line_attributes import SHIPPED
from tillwise.models.return_risk.settings import ReturnSettings
from tillwise.models.return_risk.training_lines import TrainingLines

PERIODS = 12
MOST_ROWS = 100_000  # of returned lines, and of kept ones; more are sampled and weighted
SWEEPS, LAST_SWEEPS = 4, 12  # of the effects' fit: for each period, and for the model that is stored


@dataclass(frozen=True)
class TrainingRows:
    """The features and outcomes of a sample of lines."""

    features: pd.DataFrame  # indexed like the lines
    monotonic: frozenset[str]  # the features that can only raise the risk
    returned: np.ndarray
    due: np.ndarray
    sample_weight: np.ndarray  # how many lines each sampled row represents
    rate: float
    in_baskets: pd.DataFrame = field(default_factory=pd.DataFrame)  # the features of a sample of whole orders
    effects: Effects = field(default_factory=Effects.none)  # fitted on all the lines
    training: TrainingLines = field(default_factory=TrainingLines.none)

    @classmethod
    def build(
        cls, data: ReturnRiskDataset, settings: ReturnSettings, callbacks: Callbacks, most: int = MOST_ROWS
    ) -> Self:
        """Compute each period's features from the history at its start, as a served model would.

        The first period has no history, so it gives no rows.
        """
        returned, due = outcomes(data.lines, data.end)
        inclusion = np.minimum(most / np.bincount(returned)[returned.astype(int)], 1)
        rng, basket = np.random.default_rng(settings.seed), data.lines["basket"].to_numpy()
        sampled = rng.random(len(inclusion)) < inclusion
        whole = rng.random(basket.max(initial=0) + 1)[basket] * len(basket) < 3 * most
        starts = sorted({data.cut(1 - period / PERIODS) for period in range(PERIODS)})[1:]
        fitter, frames, monotonic = EffectsFitter(data.lines, data.attributes), [], set()
        for done, (start, stop) in enumerate(pairwise([*starts, data.end])):
            callbacks.progress("Describing order lines", done, len(starts))
            lines, history = data.between(start, stop), History.at(data, start, settings.half_life_days)
            effects, _ = fitter.fit(*outcomes(data.before(start), start), SWEEPS)
            reason_codes = FeatureBuilder(history, settings, data.attributes, effects).reason_codes(lines, {})
            frames.append(
                pd.DataFrame(features_of(reason_codes), lines.index)[(sampled | whole)[lines.index]]
            )
            monotonic |= {name for code in reason_codes if code.monotonic for name in code.features}
        frame = pd.concat(frames) if frames else pd.DataFrame(index=data.lines.index[:0])
        features, in_baskets = frame[sampled[frame.index]], frame[whole[frame.index]]
        rows, rate = features.index.to_numpy(), overall_rate(returned, due)
        effects, fitted = fitter.fit(returned, due, LAST_SWEEPS)
        training = TrainingLines(data.lines.join(fitted))
        weight = 1 / inclusion[rows]
        return cls(
            features,
            frozenset(monotonic),
            returned[rows],
            due[rows],
            weight,
            rate,
            in_baskets,
            effects,
            training,
        )

    @property
    def shipped(self) -> np.ndarray:
        """Whether each row could have come back."""
        lines = self.training.lines
        return (
            lines[SHIPPED][self.features.index].to_numpy()
            if SHIPPED in lines
            else np.ones(len(self.due), bool)
        )

    def without(self, feature: str) -> Self:
        return replace(self, features=self.features.drop(columns=feature, errors="ignore"))

    def weights(self, probability: np.ndarray | float) -> np.ndarray:
        """Weigh the rows, so that a line with little time to come back counts only in part as kept."""
        return self.sample_weight * np.where(self.returned, 1, kept_weight(probability, self.due))
