"""Splits a limited supply among the stores."""

import numpy as np
import pandas as pd

from tillwise.errors import InputError
from tillwise.models.store_forecast.periods import Calendar

LOT = ["product_id", "date"]  # what one supply is of


def allocate(forecasts: pd.DataFrame, supply: pd.DataFrame, calendar: Calendar) -> pd.Series:
    """Split each lot's supply in whole units, by largest remainder. A row with no supply gets NaN."""
    dated = supply.assign(date=calendar.labels(calendar.periods(supply["date"])))
    first, last = forecasts["date"].min(), forecasts["date"].max()
    if len(supply) and not dated["date"].between(first, last).any():
        raise InputError(
            f"No date of supply falls in the periods forecast, {first:%Y-%m-%d} to {last:%Y-%m-%d}. "
            "Date the supply within them, or give newer sales."
        )
    units = np.floor(forecasts[LOT].join(dated.groupby(LOT)["units"].sum(), on=LOT)["units"])
    lot = forecasts.groupby(LOT).ngroup()
    demand = forecasts["forecast"].groupby(lot).transform("sum")
    # Where every store is closed, nothing is sent.
    units = units.mask(units.notna() & (demand == 0), 0)
    quota = units * forecasts["forecast"] / demand.mask(demand == 0, 1)
    whole = np.floor(quota)
    spare = units - whole.groupby(lot).transform("sum")
    return whole + ((quota - whole).groupby(lot).rank(method="first", ascending=False) <= spare)
