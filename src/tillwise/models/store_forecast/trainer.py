"""Fits the blend, and tests it from an origin at every period of the test."""

from collections.abc import Iterator

import numpy as np

from tillwise.data.state import Arrays
from tillwise.errors import InputError
from tillwise.models.contract import Callbacks, Evaluation, Metrics, Scores, Trained, Trainer
from tillwise.models.store_forecast.archive import Archive
from tillwise.models.store_forecast.baselines import best_average_periods, simple_forecasts
from tillwise.models.store_forecast.checks import Comparison, rmse_replicates
from tillwise.models.store_forecast.dataset import ForecastDataset
from tillwise.models.store_forecast.ensemble import Ensemble, Forecast
from tillwise.models.store_forecast.evaluation import actuals, backtest_errors, origins_of
from tillwise.models.store_forecast.members.kinds import member_class
from tillwise.models.store_forecast.members.member import Fitting, Member
from tillwise.models.store_forecast.model import ForecastModel
from tillwise.models.store_forecast.settings import NETWORK, ForecastSettings


class ForecastTrainer(Trainer[ForecastDataset, ForecastSettings, ForecastModel]):
    """Fits and tests forecasters on one panel."""

    def validate(self, settings: ForecastSettings, objective: str, callbacks: Callbacks) -> Metrics:
        """Try the network alone, since only its settings are swept."""
        validated = self.dataset.split.validated
        forecasts = self._alone(member_class(NETWORK), validated, Fitting(settings, callbacks))
        return backtest_errors(self._actuals(validated), forecasts)

    def fit(self, settings: ForecastSettings, callbacks: Callbacks) -> ForecastModel:
        return self._fit_before(self.dataset.split.test, settings, callbacks)

    def refit(
        self, settings: ForecastSettings, held_out: ForecastModel, callbacks: Callbacks
    ) -> ForecastModel:
        return self.fit_all(settings, callbacks)

    def fit_all(self, settings: ForecastSettings, callbacks: Callbacks) -> ForecastModel:
        return self._fit_before(self.dataset.split.end, settings, callbacks)

    def test(self, settings: ForecastSettings, held_out: ForecastModel, callbacks: Callbacks) -> Scores:
        columns, _ = self._test(held_out, callbacks)
        return Scores(_metrics(columns), rmse_replicates(columns["units"], columns["forecast"]))

    def evaluate(self, trained: Trained[ForecastSettings, ForecastModel], callbacks: Callbacks) -> Evaluation:
        from tillwise.models.store_forecast.report import Report  # fitting alone must not load Matplotlib

        panel, encoding, split = self.dataset.panel, self.dataset.encoding, self.dataset.split
        origins, seasonality = origins_of(split.tested), encoding.calendar.seasonality
        columns, members = self._test(trained.held_out, callbacks)
        actual, metrics = columns["units"], _metrics(columns)
        periods = best_average_periods(panel, split.validated, encoding.horizon, seasonality)
        baselines = simple_forecasts(panel, origins, encoding.horizon, seasonality, periods)
        baselines |= dict(self._papers_baselines(trained.settings, callbacks)) | members
        scores = {name: backtest_errors(actual, forecast) for name, forecast in baselines.items()}
        comparison = Comparison.of(actual, {"model": columns["forecast"]} | baselines)

        predictions = panel.as_rows(encoding, origins, ~np.isnan(actual), columns)
        outlook = trained.final.forecast(panel, encoding, split.end - 1).columns["forecast"]
        next_period = predictions[predictions["horizon"] == 1]
        weighed = trained.held_out.ensemble, trained.final.ensemble
        report = Report(
            self.dataset,
            trained.settings,
            *weighed,
            metrics,
            scores,
            comparison,
            periods,
            next_period,
            outlook,
        )
        shown = report.headline(), report.sections()
        ablations = [*members, "no_graph"]
        return Evaluation(
            metrics, scores, predictions, *shown, comparison.replicates, comparison.checks(), ablations
        )

    def _fit_before(self, stop: int, settings: ForecastSettings, callbacks: Callbacks) -> ForecastModel:
        panel, encoding = self.dataset.panel, self.dataset.encoding
        ensemble = Ensemble.fit(panel, encoding, stop, settings, callbacks)
        archive = Archive.of(self.dataset.rows, encoding, panel.start + stop - 1)
        return ForecastModel(
            settings, encoding, ensemble, archive, getattr(ensemble.members.get(NETWORK), "device", "cpu")
        )

    def _actuals(self, targets: range, scored: int = 0) -> np.ndarray:
        actual = actuals(self.dataset.panel, targets, self.dataset.encoding.horizon, scored)
        if np.isnan(actual[..., 0]).all():
            raise InputError("No series of sales runs through the periods held out. Give a longer history.")
        return actual

    def _test(self, model: ForecastModel, callbacks: Callbacks) -> tuple[Arrays, Arrays]:
        """Give the test's columns, `units` first, and each member's means: [series, origin, horizon]."""
        panel, split = self.dataset.panel, self.dataset.split
        found: list[Forecast] = []
        for origin in origins_of(split.tested):
            callbacks.progress("Testing", len(found), len(split.tested))
            found.append(model.forecast(panel, self.dataset.encoding, origin))
        columns, members = (
            _stacked([each.columns for each in found]),
            _stacked([each.members for each in found]),
        )
        return {"units": self._actuals(split.tested, split.scored)} | columns, members

    def _alone(self, kind: type[Member], targets: range, fitting: Fitting) -> np.ndarray:
        """Fit one member on the columns before `targets`, and forecast from the period before each."""
        panel, encoding = self.dataset.panel, self.dataset.encoding
        member = kind.fit(panel, encoding, targets.start, fitting)
        return np.stack([member.forecast(panel, encoding, origin) for origin in origins_of(targets)], 1)

    def _papers_baselines(
        self, settings: ForecastSettings, callbacks: Callbacks
    ) -> Iterator[tuple[str, np.ndarray]]:
        if NETWORK not in settings.blended:
            return
        from tillwise.models.store_forecast.members.gcn_lstm import NoGraph, Shallow

        kinds: dict[str, type[Member]] = {"no_graph": NoGraph, "shallow_network": Shallow}
        for name, kind in kinds.items():
            callbacks.progress(f"Training the baseline {name}", 0, 1)
            yield name, self._alone(kind, self.dataset.split.tested, Fitting(settings))


def _stacked(by_origin: list[Arrays]) -> Arrays:
    return {name: np.stack([each[name] for each in by_origin], 1, dtype=np.float32) for name in by_origin[0]}


def _metrics(columns: Arrays) -> Metrics:
    return backtest_errors(columns["units"], columns["forecast"], (columns["lower"], columns["upper"]))


TRAINER = ForecastTrainer
