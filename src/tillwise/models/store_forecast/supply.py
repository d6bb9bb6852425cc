"""Splits a limited supply among the stores: by their forecasts, or by their need if their stock is known."""

import numpy as np
import pandas as pd

from tillwise.errors import InputError
from tillwise.models.store_forecast.error_model import LEVELS
from tillwise.models.store_forecast.periods import Calendar

LOT = ["product_id", "date"]  # what one supply is of
HALVINGS = 40


def allocate(forecasts: pd.DataFrame, supply: pd.DataFrame, calendar: Calendar) -> pd.Series:
    """Split each lot's supply in whole units, by largest remainder. A row with no supply gets NaN."""
    periods = pd.Series(calendar.periods(supply["date"]))
    first, last = calendar.periods(forecasts["date"].agg(["min", "max"]))
    check_dates(periods, first, last, calendar)
    dated = supply.assign(date=calendar.labels(periods))
    units = np.floor(forecasts[LOT].join(dated.groupby(LOT)["units"].sum(), on=LOT)["units"])
    lot = forecasts.groupby(LOT).ngroup()
    demand = forecasts["forecast"].groupby(lot).transform("sum")
    # Where every store is closed, nothing is sent.
    units = units.mask(units.notna() & (demand == 0), 0)
    quota = units * forecasts["forecast"] / demand.mask(demand == 0, 1)
    whole = np.floor(quota)
    spare = units - whole.groupby(lot).transform("sum")
    return whole + ((quota - whole).groupby(lot).rank(method="first", ascending=False) <= spare)


def ration(orders: pd.DataFrame, quantiles: np.ndarray, lots: pd.Series) -> np.ndarray:
    """Give each pack of a product's lot to the order in which it is likeliest to sell, until all are filled.

    `orders` have product_id, position, pack and units, and `quantiles` are those of their demand at `LEVELS`.
    An order with no lot, or with unknown units, gets NaN.
    """
    sent = np.full(len(orders), np.nan)
    known = orders.reset_index(drop=True).dropna(subset="units")
    for product, rows in known[known["product_id"].isin(lots.index)].groupby("product_id"):
        position, pack, units = rows[["position", "pack", "units"]].to_numpy(float).T
        sent[rows.index] = _fill(quantiles[rows.index] - position[:, None], pack, units, lots[product])
    return sent


def check_dates(periods: pd.Series, first: int, last: int, calendar: Calendar) -> None:
    """Refuse a supply none of whose `periods` is forecast."""
    if len(periods) and not periods.between(first, last).any():
        start, end = pd.DatetimeIndex(calendar.labels([first, last]))
        raise InputError(
            f"No date of supply falls in the periods forecast, {start:%Y-%m-%d} to {end:%Y-%m-%d}. "
            "Date the supply within them, or give newer sales."
        )


def _fill(shortfalls: np.ndarray, pack: np.ndarray, units: np.ndarray, lot: float) -> np.ndarray:
    """Raise one service level for all, until the lot runs out. A pack counts from its middle unit."""
    # The ends lead from sending nothing to filling every order.
    curves = np.column_stack(
        [np.minimum(shortfalls[:, 0], 0), shortfalls, np.maximum(shortfalls[:, -1], units + pack)]
    )

    def sent_at(step: float) -> np.ndarray:
        column = min(int(step), len(LEVELS))
        short = curves[:, column] + (step - column) * (curves[:, column + 1] - curves[:, column])
        return (np.floor(short / pack + 0.5) * pack).clip(0, units)

    low, high = 0.0, len(LEVELS) + 1.0
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if sent_at(middle).sum() <= lot else (low, middle)
    # What is left is less than the packs that tie for it, and may still hold smaller ones.
    sent = sent_at(low)
    while len(
        fits := np.flatnonzero((sent < units) & (np.minimum(pack, units - sent) <= lot - sent.sum() + 1e-9))
    ):
        best = fits[(curves[fits] < (sent + pack / 2)[fits, None]).sum(axis=1).argmin()]
        sent[best] = min(sent[best] + pack[best], units[best])
    return sent
