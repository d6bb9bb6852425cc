"""Builds training rows that know nothing of their own future, and fits the classifier to them."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from tillwise.models.contract import Context
from tillwise.models.return_risk.dataset import Dataset
from tillwise.models.return_risk.delay import outcomes, overall_rate
from tillwise.models.return_risk.history import History
from tillwise.models.return_risk.lines.classifier import Classifier, standardise
from tillwise.models.return_risk.lines.features import Describer
from tillwise.models.return_risk.lines.trees import grow
from tillwise.models.return_risk.settings import ReturnSettings

PERIODS = 12
MOST_ROWS = 100_000  # of returned lines, and of kept ones; more are sampled and weighted
LEAST_ROWS = 5


@dataclass(frozen=True)
class Rows:
    features: pd.DataFrame  # indexed like the lines
    rising: frozenset[str]
    returned: np.ndarray
    due: np.ndarray
    stands_for: np.ndarray  # how many lines each sampled row represents
    rate: float

    @classmethod
    def of(cls, data: Dataset, settings: ReturnSettings, context: Context, most: int = MOST_ROWS) -> Self:
        """Each period's lines are described by the history at its start, as a served model would.

        The first period has no history, so it gives no rows.
        """
        returned, due = outcomes(data.lines, data.end)
        chance = np.minimum(most / np.bincount(returned)[returned.astype(int)], 1)
        sampled = np.random.default_rng(settings.seed).random(len(chance)) < chance
        starts = sorted({data.cut(1 - period / PERIODS) for period in range(PERIODS)})[1:]
        frames, rising = [], set()
        for done, (start, stop) in enumerate(pairwise([*starts, data.end])):
            context.progress("Describing order lines", done, len(starts))
            lines = data.lines.iloc[len(data.before(start)) : len(data.before(stop))]
            topics = Describer(History.of(data, start, settings.half_life_days), settings).topics(lines, {})
            features = {name: values for topic in topics for name, values in topic.features.items()}
            frames.append(pd.DataFrame(features, lines.index)[sampled[lines.index]])
            rising |= {name for topic in topics if topic.rising for name in topic.features}
        frame = pd.concat(frames) if frames else pd.DataFrame(index=data.lines.index[:0])
        rows = frame.index.to_numpy()
        return cls(
            frame, frozenset(rising), returned[rows], due[rows], 1 / chance[rows], overall_rate(returned, due)
        )

    def without(self, feature: str) -> Self:
        return replace(self, features=self.features.drop(columns=feature, errors="ignore"))

    def weights(self, chance: np.ndarray | float) -> np.ndarray:
        """A line with chance p, of whose returns a share F is due, has come back with probability pF.

        Weighting the others by F(1 − p) / (1 − pF) restores the odds to p / (1 − p).
        """
        kept = self.due * (1 - chance) / np.maximum(1 - chance * self.due, 1e-12)
        return self.stands_for * np.where(self.returned, 1, kept)


def fit_classifier(rows: Rows, settings: ReturnSettings) -> Classifier:
    """Blends a logistic regression, which is steady on few returns, with trees, which find the bends."""
    features = rows.features.loc[:, rows.features.std() > 1e-9]
    if features.empty or np.bincount(rows.returned, minlength=2).min() < LEAST_ROWS:
        return Classifier.constant(float(logit(rows.rate)))
    mean = features.mul(rows.stands_for, axis=0).sum() / features.notna().mul(rows.stands_for, axis=0).sum()
    spread = features.std()
    standard = np.column_stack(
        [standardise(features[name].to_numpy(), mean[name], spread[name]) for name in features]
    )

    regression = LogisticRegression(C=1 / settings.shrinkage, solver="newton-cholesky", warm_start=True)
    weights = rows.weights(rows.rate)
    for _ in range(3):  # the weights need the chances, which need the weights
        weights = rows.weights(regression.fit(standard, rows.returned, weights).predict_proba(standard)[:, 1])

    booster = HistGradientBoostingClassifier(
        learning_rate=0.06,
        max_iter=settings.trees,
        max_depth=settings.tree_depth,
        min_samples_leaf=50,
        l2_regularization=30,
        max_features=0.3,
        max_bins=63,
        monotonic_cst=[int(name in rows.rising) for name in features],
        early_stopping=False,
        random_state=settings.seed,
    )
    forest, tree_intercept = grow(booster, features.to_numpy(), rows.returned, weights)

    share = settings.tree_share
    forest["value"] *= share
    slope = (1 - share) * regression.coef_[0]
    linear = pd.DataFrame(
        {"feature": features.columns, "mean": mean.array, "spread": spread.array, "slope": slope}
    )
    return Classifier(float((1 - share) * regression.intercept_[0] + share * tree_intercept), linear, forest)
