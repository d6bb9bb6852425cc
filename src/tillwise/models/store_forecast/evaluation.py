"""The backtest of a forecaster against its baselines."""

from dataclasses import replace

import numpy as np

from tillwise.models.contract import Context, Evaluation
from tillwise.models.store_forecast import baselines
from tillwise.models.store_forecast.backtest import actuals, as_rows, origins_of
from tillwise.models.store_forecast.figures import Findings
from tillwise.models.store_forecast.fitting import Fitting
from tillwise.models.store_forecast.metrics import backtest_errors
from tillwise.models.store_forecast.predictor import Forecaster
from tillwise.models.store_forecast.shallow import train_shallow


def evaluate(fitting: Fitting, held_out: Forecaster, final: Forecaster, context: Context) -> Evaluation:
    data, horizon = fitting.data, fitting.settings.horizon
    panel, tested, rhythm = data.panel, data.split.tested, data.encoding.calendar.rhythm
    origins, actual = origins_of(tested), actuals(panel, tested, horizon)
    forecasts = fitting.backtest(held_out.network, tested)
    lower, upper = held_out.intervals.around(forecasts)
    metrics = backtest_errors(actual, forecasts.mean, (lower, upper))

    periods = baselines.best_average_periods(panel, data.split.validated, horizon, rhythm)
    rivals = {
        "last_value": baselines.last_value(panel, origins, horizon),
        "seasonal_naive": baselines.seasonal_naive(panel, origins, horizon, rhythm.season),
        "moving_average": baselines.moving_average(panel, origins, horizon, periods),
        "no_graph": _without_graph(fitting, context) if len(data.encoding.stores.pairs) else forecasts.mean,
    }
    context.progress("Training the shallow network", 0, 1)
    shallow = train_shallow(fitting.windows, tested.start, fitting.settings)
    rivals["shallow_network"] = fitting.backtest(shallow, tested).mean
    is_open = panel.is_open(origins)[..., None]
    scores = {name: backtest_errors(actual, forecast * is_open) for name, forecast in rivals.items()}

    columns = {"units": actual, "forecast": forecasts.mean, "lower": lower, "upper": upper}
    predictions = as_rows(panel, data.encoding, origins, ~np.isnan(actual), columns)
    outlook = fitting.backtest(final.network, range(panel.length, panel.length + 1)).mean[:, 0]
    findings = Findings(data, metrics, scores, periods, predictions[predictions["horizon"] == 1], outlook)
    return Evaluation(metrics, scores, predictions, findings.headline(), findings.sections())


def _without_graph(fitting: Fitting, context: Context) -> np.ndarray:
    data = fitting.data
    alone = replace(data, encoding=replace(data.encoding, stores=data.encoding.stores.unlinked()))
    unlinked = Fitting(alone, fitting.settings)
    quiet = Context(
        progress=lambda _, done, total: context.progress("Training without the graph", done, total)
    )
    return unlinked.backtest(unlinked.before_test(quiet).network, data.split.tested).mean
