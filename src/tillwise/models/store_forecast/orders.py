"""The order-up-to policy: how much of each series to order, given its stock."""

import numpy as np
import pandas as pd

from tillwise.data.frames import Remarks, among
from tillwise.errors import InputError
from tillwise.models.store_forecast.covariates import SERIES
from tillwise.models.store_forecast.encoding import Encoding
from tillwise.models.store_forecast.error_model import LEVELS
from tillwise.models.store_forecast.forecast import INTERVAL, interval_columns
from tillwise.models.store_forecast.quantiles import Demand
from tillwise.models.store_forecast.settings import ScoringSettings
from tillwise.models.store_forecast.supply import check_dates, ration

POSITION = ["on_hand", "on_order", "pack_size"]
UNSOLD = "no sales"  # the status of a series that only `stock` names


def check_stock(stock: pd.DataFrame, encoding: Encoding) -> None:
    horizon, noun = encoding.horizon, encoding.calendar.seasonality.noun
    if len(repeated := stock[stock.duplicated(SERIES)]):
        store, product = repeated[SERIES].iloc[0]
        raise InputError(
            f"stock has several rows for store '{store}' and product '{product}'. "
            "Keep the latest, or add them up."
        )
    if "cover" in stock and (longest := stock["cover"].max()) > horizon:
        raise InputError(
            f"stock has a cover of {longest:g} {noun}s, and this version forecasts {horizon}. Give cover in "
            f"{noun}s, or train with horizon={np.ceil(longest):g}."
        )
    for name in stock.columns.intersection(["cover", "pack_size"]):
        if (stock[name] <= 0).any():
            raise InputError(f"Column '{name}' of stock must be above zero, or empty.")


def orders(
    series: pd.DataFrame,
    demand: Demand,
    stock: pd.DataFrame,
    supply: pd.DataFrame | None,
    settings: ScoringSettings,
) -> pd.DataFrame:
    """Give an order for each of `series`, whose index is its row in `demand`, from its date on."""
    encoding, panel, chosen = demand.history.encoding, demand.history.panel, series.index.to_numpy()
    held = panel.keys.merge(stock.reindex(columns=[*SERIES, "cover", *POSITION]), "left", SERIES)
    cover = np.ceil(held["cover"].fillna(encoding.horizon)).to_numpy(int)
    mean = (demand.periods.mean * (np.arange(encoding.horizon) < cover[:, None])).sum(axis=1, dtype=float)
    quantiles = demand.summed(cover, [settings.service_level, *INTERVAL, *settings.quantiles])[chosen]
    held, first = held.iloc[chosen], panel.start + demand.history.length
    position = held["on_hand"] + held["on_order"].fillna(0)
    need = (quantiles[:, 0] - position).clip(lower=0)
    pack = held["pack_size"].fillna(1 if demand.quantiles.whole else np.nan)
    rows = series[[*SERIES, "date"]].assign(
        cover=cover[chosen],
        **interval_columns(mean[chosen], quantiles[:, 1:], settings.quantiles),
        status=series["status"],
        **held[POSITION],
        order_up_to=quantiles[:, 0],
        order_quantity=(np.ceil((need / pack).round(9)) * pack).fillna(need),
    )
    if supply is None:
        return rows
    periods = pd.Series(encoding.calendar.periods(supply["date"]), supply.index)
    check_dates(periods, first, first + encoding.horizon - 1, encoding.calendar)
    begun = (
        rows["date"] > encoding.calendar.labels(first)
    ).any()  # the cover then reaches one period further
    covered = supply["product_id"].map(rows.groupby("product_id")["cover"].max()) + begun
    lots = supply[periods.between(first, first + covered - 1)].groupby("product_id")["units"].sum()
    wanted = pd.DataFrame({"product_id": rows["product_id"], "position": position, "pack": pack.fillna(1)})
    curves = demand.summed(cover, LEVELS.tolist())[chosen]
    return rows.assign(allocation=ration(wanted.assign(units=rows["order_quantity"]), curves, lots))


def with_unsold(rows: pd.DataFrame, stock: pd.DataFrame, remarks: Remarks) -> pd.DataFrame:
    """Add the series that only `stock` names, so that none drops from the sheet unseen."""
    unsold = stock.loc[~among(stock, rows, SERIES), stock.columns.intersection([*SERIES, *POSITION])]
    if len(unsold):
        example = "store '{}' and product '{}'".format(*unsold[SERIES].iloc[0])
        if len(unsold) == len(stock):
            raise InputError(
                f"No series of stock, such as {example}, is in sales. Write the ids the same way in both."
            )
        remarks.note(
            f"{len(unsold):,} series of stock, such as {example}, have no sales to go by, so their orders "
            "are empty. To order a new one, give it a future row."
        )
    if unstocked := rows["on_hand"].isna().sum():
        remarks.note(f"stock has no row for {unstocked:,} series of sales, so their order_quantity is empty.")
    rows = pd.concat([rows, unsold.assign(status=UNSOLD)]) if len(unsold) else rows
    return rows.sort_values(["product_id", "store_id"], ignore_index=True)
