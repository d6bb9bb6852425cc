"""What is forecast from one origin, and its rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from tillwise.models.store_forecast.encoding import Encoding
from tillwise.models.store_forecast.panel import Panel
from tillwise.models.store_forecast.quantiles import Demand

INTERVAL = [0.1, 0.9]
ERROR = "expected_error"  # the column in which a series' row brings it to its total


@dataclass(frozen=True)
class Forecast:
    """Each array is [series, horizon]. The methods are for a forecast from the panel's end."""

    columns: dict[str, np.ndarray]  # forecast, lower, upper and the quantiles
    members: dict[str, np.ndarray]  # the mean of each
    trading: np.ndarray  # [series]: false where the store is taken to be closed
    demand: Demand | None  # a version at format 1 has only its interval

    def begun(self, panel: Panel) -> Self:
        """Forecast nothing before a new series' first planned period."""
        begun = panel.length + np.arange(self.columns["forecast"].shape[1]) >= panel.first[:, None]
        columns = {name: values * begun for name, values in self.columns.items()}
        return replace(self, columns=columns, demand=self.demand and self.demand.around(columns["forecast"]))

    def status(self, panel: Panel) -> np.ndarray:
        return np.where(self.trading, np.where(panel.first >= panel.length, "new", "open"), "closed")

    def as_rows(self, panel: Panel, encoding: Encoding, series: np.ndarray, with_error: bool) -> pd.DataFrame:
        """Make a row for each period of the `series` marked."""
        columns = self.columns | ({ERROR: self.demand.error} if with_error and self.demand else {})
        wanted = np.broadcast_to(series[:, None, None], (len(series), 1, encoding.horizon))
        rows = panel.as_rows(
            encoding, [panel.length - 1], wanted, {n: x[:, None] for n, x in columns.items()}
        )
        status = np.repeat(self.status(panel)[series], encoding.horizon)
        rows.insert(list(rows).index("upper") + 1, "status", status)
        return rows


def interval_columns(mean: np.ndarray, quantiles: np.ndarray, levels: list[float]) -> dict[str, np.ndarray]:
    """Name a mean and its quantiles, which are those at `INTERVAL` and then at `levels`."""
    lower, upper, *asked = np.moveaxis(quantiles, -1, 0)
    # A very slow seller's mean lies above its 90% quantile, which is zero.
    columns = {"forecast": mean, "lower": np.minimum(lower, mean), "upper": np.maximum(upper, mean)}
    return columns | dict(zip(map(quantile_name, levels), asked, strict=True))


def quantile_name(level: float) -> str:
    return f"q{100 * level:g}"
