"""Fits the model as of any moment, and tests it on the orders that follow."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from tillwise.data.ledger.schema import LINE_COLUMNS
from tillwise.models.contract import Callbacks, Evaluation, Metrics, Scores, Trained, Trainer
from tillwise.models.return_risk.baselines import list_baselines, rate_baselines
from tillwise.models.return_risk.dataset import (
    VALIDATION_SHARE,
    ReturnRiskDataset,
    holdouts_for_test,
    holdouts_for_validation,
    windows_for_test,
)
from tillwise.models.return_risk.delay import first_returns, outcomes
from tillwise.models.return_risk.evaluation import (
    PRIMARY,
    ListEvaluator,
    line_metrics,
    line_scores,
    list_evaluators,
    list_scores,
    order_metrics,
)
from tillwise.models.return_risk.features import WALK
from tillwise.models.return_risk.findings import enough_customers, headline
from tillwise.models.return_risk.fitting import at_current_level, fit_classifier, fit_order_model
from tillwise.models.return_risk.history import History
from tillwise.models.return_risk.model import ReturnRiskModel
from tillwise.models.return_risk.rows import TrainingRows
from tillwise.models.return_risk.settings import CLASSIFIER_SETTINGS, Costs, ReturnSettings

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
        return line_metrics(score_lines(model, training, training.end))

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
        from tillwise.models.return_risk import report, walk_report  # imports Matplotlib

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
            report.riskiest_section(history, scored, self.dataset),
            report.attributes_section(history, self.dataset),
            report.lines_section(scored, rates, history.delay),
            report.orders_section(scored, settings),
            walk_report.walk_section(
                list_evaluators(validation, settings, REPORT_CUSTOMERS), settings, callbacks
            ),
        ]
        return Evaluation(
            sides["model"].metrics,
            {name: side.metrics for name, side in sides.items() if name != "model"},
            scored,
            headline(history, scored, sides, tested),
            sections,
            {name: side.replicates for name, side in sides.items()},
            [enough_customers(tested)],
            ablations=["without_the_walk"],
        )

    def _test_start(self, settings: ReturnSettings) -> pd.Timestamp:
        return windows_for_test(self.dataset, settings)[0][0]

    def _backtest(
        self, settings: ReturnSettings, held_out: ReturnRiskModel, callbacks: Callbacks
    ) -> Iterator[tuple[ReturnRiskModel, pd.DataFrame]]:
        """Yield each test window's model, fitted on what came before it, and the window's scored lines."""
        for number, (start, stop) in enumerate(windows_for_test(self.dataset, settings), 1):
            model = held_out if number == 1 else self._fit_as_of(start, settings, callbacks)
            yield model, score_lines(model, self.dataset, stop).assign(window=number)

    def _rival_rates(self, model: ReturnRiskModel, lines: pd.DataFrame, callbacks: Callbacks) -> pd.DataFrame:
        """Give each baseline's probabilities, from the same past as the model's."""
        rows = self._training_rows(model.history.as_of, model.settings, callbacks).without(WALK)
        classifier = at_current_level(fit_classifier(rows, model.settings), rows, model.history.as_of)
        no_walk = replace(model, classifier=classifier)
        orders = self.dataset.as_orders(self.dataset.since(model.history.as_of).head(len(lines)))
        rates = pd.DataFrame(rate_baselines(model.history, lines))
        return rates.assign(without_the_walk=no_walk.predict_lines(orders, {})["return_probability"].array)

    def _fit_as_of(
        self, as_of: pd.Timestamp, settings: ReturnSettings, callbacks: Callbacks
    ) -> ReturnRiskModel:
        history = History.at(self.dataset, as_of, settings.half_life_days)
        rows = self._training_rows(as_of, settings, callbacks)
        classifier, data = fit_classifier(rows, settings), self.dataset
        order_model = fit_order_model(rows, classifier, as_of)
        classifier = at_current_level(classifier, rows, as_of)
        return ReturnRiskModel(
            settings,
            history,
            classifier,
            rows.effects,
            order_model,
            rows.training,
            data.attributes,
            data.conventions,
        )

    def _training_rows(
        self, as_of: pd.Timestamp, settings: ReturnSettings, callbacks: Callbacks
    ) -> TrainingRows:
        """Build the rows, or reuse the last: trials of the classifier's settings all need the same."""
        key = as_of, settings.model_dump(exclude={*CLASSIFIER_SETTINGS, *Costs.model_fields})
        if self._last_rows is None or self._last_rows[0] != key:
            self._last_rows = key, TrainingRows.build(self.dataset.until(as_of), settings, callbacks)
        return self._last_rows[1]


def _model_scores(evaluators: list[ListEvaluator], scored: pd.DataFrame, settings: ReturnSettings) -> Scores:
    lists, lines = list_scores([each.evaluate(settings) for each in evaluators]), line_scores(scored)
    return Scores(
        lists.metrics | lines.metrics | order_metrics(scored, settings), lists.replicates | lines.replicates
    )


def score_lines(model: ReturnRiskModel, data: ReturnRiskDataset, stop: pd.Timestamp) -> pd.DataFrame:
    """Score the lines from the model's time to `stop` as they would be served, beside their outcomes."""
    lines = data.between(model.history.as_of, stop)
    returned, due = (values[lines.index] for values in outcomes(data.lines, data.end))
    orders = first_returns(data.lines)
    order_due = outcomes(orders, data.end)[1][orders.index.get_indexer(lines["basket"])]
    observed = lines[LINE_COLUMNS].assign(
        returned=returned.astype(np.int64), share_due=due, order_share_due=order_due
    )
    return observed.join(model.predict_lines(data.as_orders(lines), {})).reset_index(drop=True)


TRAINER = ReturnRiskTrainer
