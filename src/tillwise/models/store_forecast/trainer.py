"""Fits the blend, and tests it from an origin at every period of the test."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tillwise.data.state import Arrays
from tillwise.errors import InputError
from tillwise.models.contract import Callbacks, Evaluation, Metrics, Scores, Trained, Trainer
from tillwise.models.store_forecast.backtest import sample
from tillwise.models.store_forecast.baselines import average_lengths, best_average_periods, simple_forecasts
from tillwise.models.store_forecast.checks import Comparison, rmse_replicates
from tillwise.models.store_forecast.dataset import ForecastDataset
from tillwise.models.store_forecast.demand import with_demand
from tillwise.models.store_forecast.ensemble import Ensemble
from tillwise.models.store_forecast.evaluation import actuals, backtest_errors, origins_of
from tillwise.models.store_forecast.members.kinds import member_class
from tillwise.models.store_forecast.members.member import Fitting, Member
from tillwise.models.store_forecast.model import ForecastModel
from tillwise.models.store_forecast.panel import Panel
from tillwise.models.store_forecast.replay import Replay
from tillwise.models.store_forecast.settings import NETWORK, ForecastSettings


class _Tested(NamedTuple):
    columns: Arrays  # `units` first: [series, origin, horizon]
    members: Arrays  # the mean of each, likewise
    replay: Replay

    @property
    def metrics(self) -> Metrics:
        units, forecast, lower, upper = (self.columns[n] for n in ("units", "forecast", "lower", "upper"))
        return backtest_errors(units, forecast, (lower, upper)) | self.replay.ours()


class ForecastTrainer(Trainer[ForecastDataset, ForecastSettings, ForecastModel]):
    """Fits and tests forecasters on one panel."""

    def validate(self, settings: ForecastSettings, objective: str, callbacks: Callbacks) -> Metrics:
        """Try the network alone, since only its settings are swept, on the series that a backtest takes."""
        encoding, validated = self.dataset.encoding, self.dataset.split.validated
        panel = sample(self.dataset.panel, encoding, validated.start, settings.seed)
        fitting = Fitting(settings, callbacks, trial=True)
        forecasts = self._alone(member_class(NETWORK), panel, validated, fitting)
        demand = with_demand(panel, encoding, validated.stop)
        return backtest_errors(self._actuals(demand, validated), forecasts)

    def fit(self, settings: ForecastSettings, callbacks: Callbacks) -> ForecastModel:
        return self._fit_before(self.dataset.split.test, settings, callbacks)

    def refit(
        self, settings: ForecastSettings, held_out: ForecastModel, callbacks: Callbacks
    ) -> ForecastModel:
        return self.fit_all(settings, callbacks)

    def fit_all(self, settings: ForecastSettings, callbacks: Callbacks) -> ForecastModel:
        return self._fit_before(self.dataset.split.end, settings, callbacks)

    def test(self, settings: ForecastSettings, held_out: ForecastModel, callbacks: Callbacks) -> Scores:
        tested = self._test(held_out, callbacks)
        return Scores(tested.metrics, rmse_replicates(tested.columns["units"], tested.columns["forecast"]))

    def evaluate(self, trained: Trained[ForecastSettings, ForecastModel], callbacks: Callbacks) -> Evaluation:
        # Fitting alone must not load Matplotlib.
        from tillwise.models.store_forecast.report.backtest import Report
        from tillwise.models.store_forecast.report.ordering import ordering_section
        from tillwise.models.store_forecast.report.outlook import Outlook

        panel, encoding, split = self.dataset.panel, self.dataset.encoding, self.dataset.split
        origins, seasonality = origins_of(split.tested), encoding.calendar.seasonality
        columns, members, replay = tested = self._test(trained.held_out, callbacks)
        actual, metrics = columns["units"], tested.metrics
        validated = with_demand(panel, encoding, split.test)
        periods = best_average_periods(validated, split.validated, encoding.horizon, seasonality)
        baselines = simple_forecasts(panel, encoding, origins, periods)
        baselines |= dict(self._papers_baselines(trained, callbacks)) | members
        scores = {name: backtest_errors(actual, forecast) for name, forecast in baselines.items()}
        scores["moving_average"] |= replay.theirs()
        comparison = Comparison.of(actual, {"model": columns["forecast"]} | baselines)

        predictions = panel.as_rows(encoding, origins, ~np.isnan(actual), columns)
        next_period = predictions[predictions["horizon"] == 1]
        weighed = trained.held_out.ensemble, trained.final.ensemble
        report = Report(
            self.dataset, trained.settings, *weighed, metrics, scores, comparison, periods, next_period
        )
        outlook = Outlook.of(self.dataset, trained.final)
        return Evaluation(
            metrics,
            scores,
            predictions,
            report.headline(),
            [*outlook.sections(), ordering_section(replay, seasonality.noun), *report.sections()],
            comparison.replicates,
            comparison.checks(),
            ablations=[*members, "no_graph"],
            sheets=outlook.sheets(),
        )

    def _fit_before(self, stop: int, settings: ForecastSettings, callbacks: Callbacks) -> ForecastModel:
        panel, encoding = self.dataset.panel, self.dataset.encoding
        self.dataset.directory.check(settings.group_by)
        ensemble = Ensemble.fit(panel, encoding, stop, settings, callbacks)
        archive = self.dataset.archive.until(panel.start + stop - 1, encoding.calendar)
        device = getattr(ensemble.members.get(NETWORK), "device", "cpu")
        return ForecastModel(settings, encoding, ensemble, archive, self.dataset.directory, device)

    def _actuals(self, demand: Panel, targets: range, scored: int = 0) -> np.ndarray:
        actual = actuals(demand, targets, self.dataset.encoding.horizon, scored)
        if np.isnan(actual[..., 0]).all():
            raise InputError("No series of sales runs through the periods held out. Give a longer history.")
        return actual

    def _test(self, model: ForecastModel, callbacks: Callbacks) -> _Tested:
        panel, encoding, split = self.dataset.panel, self.dataset.encoding, self.dataset.split
        origins, level = origins_of(split.tested), model.settings.service_level
        cover = min(encoding.horizon, len(origins))
        columns, members, stock = [], [], []
        for done, origin in enumerate(origins):
            callbacks.progress("Testing", done, len(origins))
            found = model.forecast(panel, encoding, origin)
            assert found.demand  # a tested model is newly fitted
            columns.append(found.columns)
            members.append(found.members)
            stock.append(found.demand.summed(cover, Replay.levels(level)))
        demand = with_demand(panel, encoding, split.end)
        sold, lengths = actuals(demand, split.tested, cover), average_lengths(encoding.calendar.seasonality)
        return _Tested(
            {"units": self._actuals(demand, split.tested, split.scored)} | _stacked(columns),
            _stacked(members),
            Replay.of(demand, origins, sold, np.stack(stock, 1), level, lengths),
        )

    def _alone(self, kind: type[Member], panel: Panel, targets: range, fitting: Fitting) -> np.ndarray:
        """Fit one member on the columns before `targets`, and forecast from the period before each."""
        encoding = self.dataset.encoding
        member = kind.fit(panel, encoding, targets.start, fitting)
        return np.stack([member.forecast(panel, encoding, origin) for origin in origins_of(targets)], 1)

    def _papers_baselines(
        self, trained: Trained[ForecastSettings, ForecastModel], callbacks: Callbacks
    ) -> Iterator[tuple[str, np.ndarray]]:
        if NETWORK not in trained.settings.blended:
            return
        from tillwise.models.store_forecast.members.gcn_lstm import NoGraph, Shallow

        kinds: dict[str, type[Member]] = {"no_graph": NoGraph, "shallow_network": Shallow}
        fitting = Fitting(trained.settings, earlier=trained.held_out.ensemble.members[NETWORK])
        for name, kind in kinds.items():
            callbacks.progress(f"Training the baseline {name}", 0, 1)
            yield name, self._alone(kind, self.dataset.panel, self.dataset.split.tested, fitting)


def _stacked(by_origin: list[Arrays]) -> Arrays:
    return {name: np.stack([each[name] for each in by_origin], 1, dtype=np.float32) for name in by_origin[0]}


TRAINER = ForecastTrainer
