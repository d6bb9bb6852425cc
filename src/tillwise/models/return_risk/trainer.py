"""Builds training rows that know nothing of their own future, and fits and tests the model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from tillwise.models.contract import Callbacks, Evaluation, Metrics, Scores, Trained, Trainer
from tillwise.models.return_risk.classifier import Classifier, fit_forest, linear_scaler
from tillwise.models.return_risk.dataset import (
    VALIDATION_SHARE,
    ReturnRiskDataset,
    holdouts_for_test,
    holdouts_for_validation,
    windows_for_test,
)
from tillwise.models.return_risk.delay import outcomes, overall_rate
from tillwise.models.return_risk.evaluation import (
    PRIMARY,
    ListEvaluator,
    line_metrics,
    line_scores,
    list_baselines,
    list_evaluators,
    list_scores,
    rate_baselines,
)
from tillwise.models.return_risk.features import WALK, FeatureBuilder
from tillwise.models.return_risk.findings import enough_customers, headline
from tillwise.models.return_risk.history import History
from tillwise.models.return_risk.model import ReturnRiskModel
from tillwise.models.return_risk.orders import LINE_COLUMNS
from tillwise.models.return_risk.settings import CLASSIFIER_SETTINGS, ReturnSettings

PERIODS = 12
MOST_ROWS = 100_000  # of returned lines, and of kept ones; more are sampled and weighted
LEAST_ROWS = 5
VALIDATION_CUSTOMERS = 10_000
REPORT_CUSTOMERS = 1_000


class ReturnRiskTrainer(Trainer[ReturnRiskDataset, ReturnSettings, ReturnRiskModel]):
    """Fits a model as of a moment: the start of validation or of a test window, or the end of the data."""

    def __init__(self, dataset: ReturnRiskDataset) -> None:
        super().__init__(dataset)
        self._last_rows: tuple[object, TrainingRows] | None = None

    def validate(self, settings: ReturnSettings, objective: str, callbacks: Callbacks) -> Metrics:
        if objective == PRIMARY:
            holdouts = holdouts_for_validation(self.dataset, settings)
            evaluators = list_evaluators(holdouts, settings, VALIDATION_CUSTOMERS)
            # With nobody to test, no list finds a return: all settings tie and the defaults stand.
            return list_scores([each.evaluate(settings) for each in evaluators]).metrics or {PRIMARY: 0.0}
        training = self.dataset.until(self._test_start(settings))
        model = self._fit_as_of(training.cut(VALIDATION_SHARE), settings, callbacks)
        return line_metrics(_score_lines(model, training, training.end))

    def fit(self, settings: ReturnSettings, callbacks: Callbacks) -> ReturnRiskModel:
        return self._fit_as_of(self._test_start(settings), settings, callbacks)

    def refit(
        self, settings: ReturnSettings, held_out: ReturnRiskModel, callbacks: Callbacks
    ) -> ReturnRiskModel:
        return self.fit_all(settings, callbacks)

    def fit_all(self, settings: ReturnSettings, callbacks: Callbacks) -> ReturnRiskModel:
        return self._fit_as_of(self.dataset.end, settings, callbacks)

    def test(self, settings: ReturnSettings, held_out: ReturnRiskModel, callbacks: Callbacks) -> Scores:
        evaluators = list_evaluators(holdouts_for_test(self.dataset, settings), settings)
        scored = pd.concat([lines for _, lines in self._backtest(settings, held_out, callbacks)])
        return _model_scores(evaluators, scored, settings)

    def evaluate(self, trained: Trained[ReturnSettings, ReturnRiskModel], callbacks: Callbacks) -> Evaluation:
        from tillwise.models.return_risk import report  # imports Matplotlib

        settings, history = trained.settings, trained.final.history
        windows = [
            (lines, self._rival_rates(model, lines, callbacks))
            for model, lines in self._backtest(settings, trained.held_out, callbacks)
        ]
        scored, rates = (pd.concat(frames, ignore_index=True) for frames in zip(*windows, strict=True))
        evaluators = list_evaluators(holdouts_for_test(self.dataset, settings), settings)
        lists = [list_baselines(each, settings) for each in evaluators]
        sides = {"model": _model_scores(evaluators, scored, settings)}
        sides |= {name: list_scores([each[name] for each in lists]) for name in (lists[0] if lists else ())}
        sides |= {name: line_scores(scored.assign(return_probability=rates[name])) for name in rates}

        tested = len({customer for each in evaluators for customer in each.customers})
        validation = holdouts_for_validation(self.dataset, settings)[:1]
        sections = [
            report.riskiest_section(history, scored),
            report.attributes_section(history),
            report.lines_section(scored, rates, history.delay),
            report.walk_section(list_evaluators(validation, settings, REPORT_CUSTOMERS), settings, callbacks),
        ]
        return Evaluation(
            sides["model"].metrics,
            {name: side.metrics for name, side in sides.items() if name != "model"},
            scored,
            headline(history.rate, scored, sides, tested),
            sections,
            {name: side.replicates for name, side in sides.items()},
            [enough_customers(tested)],
        )

    def _test_start(self, settings: ReturnSettings) -> pd.Timestamp:
        return windows_for_test(self.dataset, settings)[0][0]

    def _backtest(
        self, settings: ReturnSettings, held_out: ReturnRiskModel, callbacks: Callbacks
    ) -> Iterator[tuple[ReturnRiskModel, pd.DataFrame]]:
        """Yield each test window's model, fitted on what came before it, and the window's scored lines."""
        for number, (start, stop) in enumerate(windows_for_test(self.dataset, settings), 1):
            model = held_out if number == 1 else self._fit_as_of(start, settings, callbacks)
            yield model, _score_lines(model, self.dataset, stop).assign(window=number)

    def _rival_rates(self, model: ReturnRiskModel, lines: pd.DataFrame, callbacks: Callbacks) -> pd.DataFrame:
        """Give each baseline's probabilities, from the same past as the model's."""
        rows = self._training_rows(model.history.as_of, model.settings, callbacks).without(WALK)
        no_walk = ReturnRiskModel(model.settings, model.history, fit_classifier(rows, model.settings))
        rates = pd.DataFrame(rate_baselines(model.history, lines))
        return rates.assign(without_the_walk=no_walk.predict_lines(lines, {})["return_probability"])

    def _fit_as_of(
        self, as_of: pd.Timestamp, settings: ReturnSettings, callbacks: Callbacks
    ) -> ReturnRiskModel:
        history = History.at(self.dataset, as_of, settings.half_life_days)
        rows = self._training_rows(as_of, settings, callbacks)
        return ReturnRiskModel(settings, history, fit_classifier(rows, settings))

    def _training_rows(
        self, as_of: pd.Timestamp, settings: ReturnSettings, callbacks: Callbacks
    ) -> "TrainingRows":
        """Build the rows, or reuse the last: trials of the classifier's settings all need the same."""
        key = as_of, settings.model_dump(exclude=CLASSIFIER_SETTINGS)
        if self._last_rows is None or self._last_rows[0] != key:
            self._last_rows = key, TrainingRows.build(self.dataset.until(as_of), settings, callbacks)
        return self._last_rows[1]


def _model_scores(evaluators: list[ListEvaluator], scored: pd.DataFrame, settings: ReturnSettings) -> Scores:
    lists, lines = list_scores([each.evaluate(settings) for each in evaluators]), line_scores(scored)
    return Scores(lists.metrics | lines.metrics, lists.replicates | lines.replicates)


def _score_lines(model: ReturnRiskModel, data: ReturnRiskDataset, stop: pd.Timestamp) -> pd.DataFrame:
    """Score the lines from the model's time to `stop` as they would be served, beside their outcomes."""
    lines = data.between(model.history.as_of, stop)[LINE_COLUMNS]
    returned, due = (values[lines.index] for values in outcomes(data.lines, data.end))
    observed = lines.assign(returned=returned.astype(np.int64), share_due=due)
    return observed.join(model.predict_lines(lines, {})).reset_index(drop=True)


@dataclass(frozen=True)
class TrainingRows:
    """The features and outcomes of a sample of lines."""

    features: pd.DataFrame  # indexed like the lines
    monotonic: frozenset[str]  # the features that can only raise the risk
    returned: np.ndarray
    due: np.ndarray
    sample_weight: np.ndarray  # how many lines each sampled row represents
    rate: float

    @classmethod
    def build(
        cls, data: ReturnRiskDataset, settings: ReturnSettings, callbacks: Callbacks, most: int = MOST_ROWS
    ) -> Self:
        """Compute each period's features from the history at its start, as a served model would.

        The first period has no history, so it gives no rows.
        """
        returned, due = outcomes(data.lines, data.end)
        inclusion = np.minimum(most / np.bincount(returned)[returned.astype(int)], 1)
        sampled = np.random.default_rng(settings.seed).random(len(inclusion)) < inclusion
        starts = sorted({data.cut(1 - period / PERIODS) for period in range(PERIODS)})[1:]
        frames, monotonic = [], set()
        for done, (start, stop) in enumerate(pairwise([*starts, data.end])):
            callbacks.progress("Describing order lines", done, len(starts))
            lines = data.between(start, stop)
            builder = FeatureBuilder(History.at(data, start, settings.half_life_days), settings)
            reason_codes = builder.reason_codes(lines, {})
            features = {name: values for code in reason_codes for name, values in code.features.items()}
            frames.append(pd.DataFrame(features, lines.index)[sampled[lines.index]])
            monotonic |= {name for code in reason_codes if code.monotonic for name in code.features}
        frame = pd.concat(frames) if frames else pd.DataFrame(index=data.lines.index[:0])
        rows = frame.index.to_numpy()
        weight, rate = 1 / inclusion[rows], overall_rate(returned, due)
        return cls(frame, frozenset(monotonic), returned[rows], due[rows], weight, rate)

    def without(self, feature: str) -> Self:
        return replace(self, features=self.features.drop(columns=feature, errors="ignore"))

    def weights(self, probability: np.ndarray | float) -> np.ndarray:
        """Weigh the rows, so that a line with little time to come back counts only in part as kept.

        A line with probability p, of whose returns a share F is due, has come back with probability pF.
        Weighting the others by F(1 − p) / (1 − pF) restores the odds to p / (1 − p).
        """
        kept = self.due * (1 - probability) / np.maximum(1 - probability * self.due, 1e-12)
        return self.sample_weight * np.where(self.returned, 1, kept)


def fit_classifier(rows: TrainingRows, settings: ReturnSettings) -> Classifier:
    """Blend a logistic regression, which is steady on few returns, with trees, which find the bends."""
    features = rows.features.loc[:, rows.features.std() > 1e-9]
    if features.empty or np.bincount(rows.returned, minlength=2).min() < LEAST_ROWS:
        return Classifier.constant(float(logit(rows.rate)))
    counts = features.notna().mul(rows.sample_weight, axis=0).sum()
    mean = features.mul(rows.sample_weight, axis=0).sum() / counts
    spread = features.std()
    scaler = linear_scaler(mean.to_numpy(), spread.to_numpy())
    standard = np.ascontiguousarray(scaler.transform(features.to_numpy(float)))

    regression = LogisticRegression(C=1 / settings.shrinkage, solver="newton-cholesky", warm_start=True)
    weights = rows.weights(rows.rate)
    for _ in range(3):  # the weights need the probabilities, which need the weights
        weights = rows.weights(regression.fit(standard, rows.returned, weights).predict_proba(standard)[:, 1])

    booster = HistGradientBoostingClassifier(
        learning_rate=0.06,
        max_iter=settings.trees,
        max_depth=settings.tree_depth,
        min_samples_leaf=50,
        l2_regularization=30,
        max_features=0.3,
        max_bins=63,
        monotonic_cst=[int(name in rows.monotonic) for name in features],
        early_stopping=False,
        random_state=settings.seed,
    )
    forest, tree_intercept = fit_forest(booster, features.to_numpy(), rows.returned, weights)

    share = settings.tree_share
    forest["value"] *= share
    slope = (1 - share) * regression.coef_[0]
    linear = pd.DataFrame(
        {"feature": features.columns, "mean": mean.array, "spread": spread.array, "slope": slope}
    )
    return Classifier(float((1 - share) * regression.intercept_[0] + share * tree_intercept), linear, forest)


TRAINER = ReturnRiskTrainer
