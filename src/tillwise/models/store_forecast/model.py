"""A trained forecaster, which takes the latest raw sales."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import pandas as pd

from tillwise.data.frames import Remarks, with_columns
from tillwise.data.state import State, Stored
from tillwise.errors import InputError
from tillwise.models.contract import AGGREGATES, Metrics, Model, Tables
from tillwise.models.store_forecast.archive import Archive
from tillwise.models.store_forecast.covariates import SERIES
from tillwise.models.store_forecast.dataset import without_strays
from tillwise.models.store_forecast.ensemble import Ensemble, Forecast, quantile_name
from tillwise.models.store_forecast.evaluation import errors
from tillwise.models.store_forecast.panel import Encoding, Panel
from tillwise.models.store_forecast.periods import distinct_days
from tillwise.models.store_forecast.request import Request, summarise
from tillwise.models.store_forecast.settings import ForecastSettings
from tillwise.models.store_forecast.spec import FORECAST
from tillwise.models.store_forecast.supply import allocate


@dataclass
class ForecastModel(Model):
    """A blend of forecasters, with the encoding of its inputs and the sales that it learned from."""

    settings: ForecastSettings
    encoding: Encoding
    ensemble: Annotated[Ensemble, Stored(prefix="ensemble.")]
    archive: Annotated[Archive, Stored(prefix="archive.")]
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
            "sales": encoding.covariates.names + encoding.covariates.past_names,
            "stores": encoding.store_encoder.names,
            "products": encoding.catalog.encoder.names,
        }
        return learned.get(table, [])

    def partial_aggregate(self, task: str, rows: pd.DataFrame) -> pd.DataFrame | None:
        if rows.empty:
            return None
        with_rows = any(member.reads_other_products for member in self.ensemble.members.values())
        return summarise(self._with_ids(rows), self.encoding, self.archive, with_rows)

    def notes(self, task: str, tables: Tables) -> list[str]:
        return (
            Request(tables[AGGREGATES], self.encoding, self.archive).notes() if AGGREGATES in tables else []
        )

    def predict(self, task: str, tables: Tables) -> pd.DataFrame:
        if tables["sales"].empty:
            return self._no_forecasts()
        request, encoding = Request(tables[AGGREGATES], self.encoding, self.archive), self.encoding
        if (sales := request.without_strays(self._with_ids(tables["sales"]))).empty:
            return self._no_forecasts()
        if "stores" in tables:
            encoding = replace(
                encoding, stores=encoding.stores.updated(tables["stores"], self.settings.radius_km)
            )
        if "products" in tables:
            encoding = replace(encoding, catalog=encoding.catalog.updated(tables["products"]))
        panel, encoding = request.panel(sales, encoding)
        origin, horizon = panel.length - 1, encoding.horizon
        begun = origin + 1 + np.arange(horizon) >= panel.first[:, None]
        given = pd.MultiIndex.from_frame(panel.keys).isin(
            pd.MultiIndex.from_frame(sales[SERIES].drop_duplicates())
        )
        found = self.forecast(panel, encoding, origin, given)
        wanted = np.broadcast_to(given[:, None, None], (len(given), 1, horizon))
        rows = panel.as_rows(
            encoding, [origin], wanted, {n: (x * begun)[:, None] for n, x in found.columns.items()}
        )
        status = np.where(found.trading, np.where(panel.first > origin, "new", "open"), "closed")
        rows.insert(rows.columns.get_loc("upper") + 1, "status", np.repeat(status[given], horizon))
        if "supply" in tables:
            supply = self._with_ids(tables["supply"], "supply", ["product_id"])
            rows["allocation"] = allocate(rows, supply, encoding.calendar)
        return rows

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
        sales = without_strays(self._with_ids(tables["sales"]), Remarks()).dropna(subset="units")
        if sales.empty or scored.empty:
            return {}
        first, last = calendar.whole_periods(distinct_days(sales["date"]))
        due = scored.assign(period=calendar.periods(scored["date"]))
        due = due[due["period"].between(first, last) & (due["status"] != "closed")]
        # An input that covers other stores or products says nothing of these.
        due = due.merge(sales[SERIES].drop_duplicates())
        dated = sales.assign(period=calendar.periods(sales["date"]))
        sold = dated.groupby([*SERIES, "period"])["units"].sum()
        units = due.join(sold, on=[*SERIES, "period"])["units"]
        actual = (units.fillna(0) if self.encoding.absent_is_zero else units).to_numpy()
        return errors(actual, due["forecast"].to_numpy(), (due["lower"].to_numpy(), due["upper"].to_numpy()))

    def _with_ids(self, rows: pd.DataFrame, table: str = "sales", names: list[str] = SERIES) -> pd.DataFrame:
        known = {"store_id": list(self.encoding.stores.ids), "product_id": self.encoding.products}
        for name in (name for name in names if name not in rows and len(known[name]) > 1):
            raise InputError(
                f"{table} has no {name}, and this version knows {len(known[name]):,}. Add that column."
            )
        return rows.assign(
            **{name: pd.Series(known[name][0], rows.index, "str") for name in names if name not in rows}
        )

    def _no_forecasts(self) -> pd.DataFrame:
        rows = with_columns(pd.DataFrame(), (column for column in FORECAST.outputs if not column.optional))
        return rows.astype({"horizon": int}).assign(
            **dict.fromkeys(map(quantile_name, self.settings.quantiles), 0.0)
        )


MODEL = ForecastModel
