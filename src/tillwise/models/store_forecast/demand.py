"""Demand in place of sales, for whatever judges a forecast: the backtest, the test and live accuracy.

Leaving stock-outs out would judge only the periods of low demand, and so reward a low forecast. Each is given
one draw of its demand instead, which no forecaster has a say in.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from tillwise.models.store_forecast.archive import Archive
from tillwise.models.store_forecast.covariates import SERIES
from tillwise.models.store_forecast.encoding import Encoding
from tillwise.models.store_forecast.members.censoring import Censored, ran_out
from tillwise.models.store_forecast.members.history import Closures, History
from tillwise.models.store_forecast.panel import Panel
from tillwise.models.store_forecast.request import Request, summarise


def with_demand(panel: Panel, encoding: Encoding, stop: int, drawn: bool = True) -> Panel:
    """Give the stock-outs before the column `stop` a draw of their demand, or else its mean."""
    if not panel.stockouts:
        return panel
    means = History.at(panel, encoding, Closures.fit(panel, encoding, stop), stop - 1).units
    units, out = panel.units.copy(), ran_out(panel, means)
    if drawn:
        censored = Censored.fit(panel, encoding, np.where(out, units[:, :stop].clip(0), means))
        units[censored.series, censored.column] = censored.draw(np.random.default_rng(0))
    else:
        units[:, :stop][out] = means[out]
    return replace(panel, units=units, stockouts={})


def demand_by_period(sales: pd.DataFrame, encoding: Encoding, archive: Archive) -> pd.Series:
    """Sum rows of sales by store_id, product_id and period, with a draw of demand for each stock-out."""
    dated = sales.assign(period=encoding.calendar.periods(sales["date"]))
    sold = dated.groupby([*SERIES, "period"])["units"].sum()
    if encoding.stockouts.name is None:
        return sold
    request = Request(summarise(sales, encoding, archive, with_rows=False), encoding, archive)
    hidden = (_hidden_demand(*request.panel(block, encoding)) for block in request.blocks(sales))
    return pd.concat(hidden).combine_first(sold)


def _hidden_demand(panel: Panel, encoding: Encoding) -> pd.Series:
    units = with_demand(panel, encoding, panel.length).units
    series, column = np.nonzero(units > panel.units)
    hidden = panel.keys.take(series).assign(period=panel.start + column, units=units[series, column])
    return hidden.set_index([*SERIES, "period"])["units"].astype(float)
