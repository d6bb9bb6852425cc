"""What is assumed of the periods for which no row gives a plan."""

import numpy as np
import pandas as pd

from tillwise.models.store_forecast.encoding import Encoding
from tillwise.models.store_forecast.panel import Panel
from tillwise.models.store_forecast.periods import Calendar

STEADY_WEEKS = 8


def planned_rows(sales: pd.DataFrame, encoding: Encoding) -> pd.DataFrame:
    """Count the future rows that fill each planned column, by period. The counts of chunks add up."""
    future = sales[sales["units"].isna()]
    filled = encoding.covariates.encode(future).notna()
    return filled.groupby(encoding.calendar.periods(future["date"])).sum().rename_axis("date").reset_index()


def unplanned(counts: pd.DataFrame, last: int, horizon: int) -> pd.DataFrame:
    """Tell where no row at all plans a column: [period after `last`, planned column]."""
    return counts.groupby("date").sum().reindex(last + 1 + np.arange(horizon), fill_value=0) == 0


def plan_by_weekday(panel: Panel, calendar: Calendar, silent: np.ndarray) -> None:
    """With no plan, give a number its weekday's value if that has long held, as Sunday's Open does."""
    if calendar.frequency != "daily" or panel.length < 7 * STEADY_WEEKS:
        return
    weeks_back = 7 * np.arange(1, STEADY_WEEKS + 1)[:, None]
    earlier = panel.numbers[:, panel.length + np.arange(len(silent)) % 7 - weeks_back]
    steady = (earlier == earlier[:, :1]).all(axis=1)
    np.copyto(panel.numbers[:, panel.length :], earlier[:, 0], where=steady & silent[:, : steady.shape[2]])
