"""Wires the store forecaster into the model contract."""

from tillwise.data.sample.shop import Shop
from tillwise.data.sample.store_sales import store_sales
from tillwise.models.contract import Context, Evaluation, Features, Metrics, Recipe, Tables, Trained
from tillwise.models.store_forecast.backtest import actuals
from tillwise.models.store_forecast.evaluation import evaluate
from tillwise.models.store_forecast.fitting import Fitting
from tillwise.models.store_forecast.metrics import backtest_errors
from tillwise.models.store_forecast.predictor import Forecaster
from tillwise.models.store_forecast.prepare import Prepared, prepare
from tillwise.models.store_forecast.settings import DataSettings, ForecastSettings


class ForecastRecipe(Recipe[DataSettings, ForecastSettings, Forecaster]):
    def sample(self, shop: Shop) -> Tables:
        return {"sales": store_sales(shop), "stores": shop.stores}

    def features(self, tables: Tables, settings: DataSettings) -> Features:
        return prepare(tables, settings)

    def validate(
        self, features: Features, settings: ForecastSettings, objective: str, context: Context
    ) -> Metrics:
        return Fitting(Prepared.of(features), settings).before_validation(context)[1]

    def fit(self, features: Features, settings: ForecastSettings, context: Context) -> Forecaster:
        return Fitting(Prepared.of(features), settings).before_test(context)

    def refit(
        self, features: Features, settings: ForecastSettings, held_out: Forecaster, context: Context
    ) -> Forecaster:
        data = Prepared.of(features)
        return Fitting(data, settings).caught_up(held_out, data.split.end)

    def test(
        self, features: Features, settings: ForecastSettings, held_out: Forecaster, context: Context
    ) -> Metrics:
        data = Prepared.of(features)
        forecasts = Fitting(data, settings).backtest(held_out.network, data.split.tested)
        actual = actuals(data.panel, data.split.tested, settings.horizon)
        return backtest_errors(actual, forecasts.mean, held_out.intervals.around(forecasts))

    def evaluate(
        self, features: Features, trained: Trained[ForecastSettings, Forecaster], context: Context
    ) -> Evaluation:
        return evaluate(
            Fitting(Prepared.of(features), trained.settings), trained.held_out, trained.final, context
        )

    def examples(self, features: Features) -> dict[str, Tables]:
        return {"forecast": {"sales": features.frames["example"]}}


RECIPE = ForecastRecipe()
