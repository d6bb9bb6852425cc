"""Measures earlier scores against the outcomes that later orders bring."""

import numpy as np
import pandas as pd

from tillwise.data.strays import FEW_ROWS, FEW_SHARE, LEAST_DAYS, is_stray
from tillwise.models.contract import Metrics
from tillwise.models.return_risk.delay import days_before
from tillwise.models.return_risk.evaluation import LONGEST, line_metrics, ranking_metrics
from tillwise.models.return_risk.history import History
from tillwise.models.return_risk.orders import FAR, blanks_mean_kept, complete, end_of_data

_IDENTITY = ["order_id", "customer_id", "product_id", "ordered_at"]


def live_line_metrics(scored: pd.DataFrame, orders: pd.DataFrame, history: History) -> Metrics:
    """Measure earlier probabilities against the outcomes that `orders` brings."""

    def identified(frame: pd.DataFrame) -> pd.DataFrame:
        lines = complete(frame)[_IDENTITY]
        return lines.assign(copy=lines.groupby(_IDENTITY, dropna=False).cumcount())

    orders = _without_strays(orders)
    known = identified(orders).assign(returned=_returned(orders))
    lines = identified(scored).assign(return_probability=scored["return_probability"])
    lines = lines.merge(known).dropna(subset=["returned", "return_probability"])
    if lines.empty:
        return {}
    end = end_of_data(known["ordered_at"], orders.get("returned_at", known["ordered_at"]))
    # An undated line counts as settled.
    age = np.nan_to_num(days_before(end, lines["ordered_at"]), nan=np.inf)
    return line_metrics(lines.assign(share_due=history.delay.share_due(age + 1e-6)))


def live_list_metrics(scored: pd.DataFrame, orders: pd.DataFrame, history: History) -> Metrics:
    """Measure earlier lists against the returns among the orders that the model has not seen."""
    orders = _without_strays(orders)
    lines = complete(orders)
    fresh = (_returned(orders) == 1) & ~(lines["ordered_at"] < history.as_of)
    wanted = fresh & lines["customer_id"].isin(scored["customer_id"])
    returns = lines.loc[wanted, ["customer_id", "product_id"]].dropna().drop_duplicates()
    if returns.empty:
        return {}
    rows, customers = pd.factorize(returns["customer_id"])
    products, product_ids = pd.factorize(returns["product_id"])
    listed = scored[scored["customer_id"].isin(customers) & (scored["rank"] <= LONGEST)]
    lists = np.full((len(customers), LONGEST), -1)
    where = customers.get_indexer(listed["customer_id"]), listed["rank"].to_numpy(int) - 1
    lists[where] = product_ids.get_indexer(listed["product_id"])
    return ranking_metrics(lists, rows, products).mean().to_dict()


def _returned(orders: pd.DataFrame) -> pd.Series:
    return orders["returned"].fillna(0) if blanks_mean_kept(orders["returned"]) else orders["returned"]


def _without_strays(orders: pd.DataFrame) -> pd.DataFrame:
    """Leave out the lines with stray dates, even from a single day's file, in which `is_stray` sees none."""
    dates = complete(orders)["ordered_at"]
    far = (dates - dates.median()).abs() > FAR
    lone = (
        far.sum() <= max(FEW_ROWS, FEW_SHARE * len(dates))
        and dates[~far].dt.normalize().nunique() < LEAST_DAYS
    )
    return orders[~(far if lone else is_stray(dates))]
