"""A trained forecaster, which takes the latest raw sales."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pandas as pd

from tillwise.data.frames import Remarks
from tillwise.data.state import State, Stored
from tillwise.models.contract import Combiner, Metrics, Model, Tables
from tillwise.models.store_forecast.archive import Archive
from tillwise.models.store_forecast.covariates import SERIES
from tillwise.models.store_forecast.dataset import without_strays
from tillwise.models.store_forecast.demand import demand_by_period
from tillwise.models.store_forecast.directory import Directory
from tillwise.models.store_forecast.encoding import Encoding
from tillwise.models.store_forecast.ensemble import Ensemble
from tillwise.models.store_forecast.evaluation import errors
from tillwise.models.store_forecast.forecast import Forecast
from tillwise.models.store_forecast.ids import with_known_ids
from tillwise.models.store_forecast.panel import Panel
from tillwise.models.store_forecast.periods import distinct_days
from tillwise.models.store_forecast.question import Question
from tillwise.models.store_forecast.settings import ForecastSettings


@dataclass
class ForecastModel(Model):
    """A blend of forecasters, with the encoding of its inputs and the sales that it learned from."""

    settings: ForecastSettings
    encoding: Encoding
    ensemble: Annotated[Ensemble, Stored(prefix="ensemble.")]
    archive: Annotated[Archive, Stored(prefix="archive.")]
    directory: Annotated[Directory, Stored(prefix="directory.")]
    device: str = "cpu"
    intervals: dict[str, list[float]] | None = None  # of a version at format 1, in place of its quantiles

    @classmethod
    def migrate(cls, state: State) -> State:
        from tillwise.models.store_forecast.migrations import model_to_format_2

        return model_to_format_2(state)

    def needed_columns(self, table: str) -> list[str]:
        return self.encoding.covariates.names if table == "sales" else []

    def learned_columns(self, table: str) -> list[str]:
        encoding = self.encoding
        learned = {
            "sales": encoding.covariates.names + encoding.covariates.past_names + encoding.stockouts.names,
            "stores": list(dict.fromkeys(encoding.store_encoder.names + encoding.countries.names)),
            "products": encoding.catalog.encoder.names,
        }
        return learned.get(table, [])

    def partial_aggregate(self, task: str, tables: Tables) -> pd.DataFrame | None:
        return Question(self, tables).aggregate()

    def notes(self, task: str, tables: Tables) -> list[str]:
        return Question(self, tables).notes()

    def predict(self, task: str, tables: Tables) -> pd.DataFrame:
        return Question(self, tables).answer()

    def combiner(self, task: str, tables: Tables) -> Combiner | None:
        return Question(self, tables).combiner()

    def forecast(
        self, panel: Panel, encoding: Encoding, origin: int, wanted: np.ndarray | None = None
    ) -> Forecast:
        """Forecast from the column `origin`. Scoring and the test both come here."""
        if self.intervals is None:
            return self.ensemble.forecast(panel, encoding, origin, self.settings.quantiles, wanted)
        from tillwise.models.store_forecast.migrations import forecast_at_format_1

        return forecast_at_format_1(self.ensemble, self.intervals, panel, encoding, origin)

    def live_accuracy(self, task: str, scored: pd.DataFrame, tables: Tables) -> Metrics:
        calendar = self.encoding.calendar
        sales = without_strays(
            with_known_ids(tables["sales"], "sales", SERIES, self.encoding), Remarks()
        ).dropna(subset="units")
        if sales.empty or scored.empty or not {"horizon", "status"} <= set(scored):  # orders, or totals
            return {}
        first, last = calendar.whole_periods(distinct_days(sales["date"]))
        due = scored.assign(period=calendar.periods(scored["date"]))
        due = due[due["period"].between(first, last) & (due["status"] != "closed")]
        # An input that covers other stores or products says nothing of these.
        due = due.merge(sales[SERIES].drop_duplicates())
        sold = demand_by_period(sales, self.encoding, self.archive)
        units = due.join(sold, on=[*SERIES, "period"])["units"]
        actual = (units.fillna(0) if self.encoding.absent_is_zero else units).to_numpy()
        return errors(actual, due["forecast"].to_numpy(), (due["lower"].to_numpy(), due["upper"].to_numpy()))


MODEL = ForecastModel
