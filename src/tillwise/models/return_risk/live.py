"""How earlier scores did, once an orders table brings their outcomes."""

import numpy as np
import pandas as pd

from tillwise.models.contract import Metrics
from tillwise.models.return_risk.delay import days_before
from tillwise.models.return_risk.history import History
from tillwise.models.return_risk.lines.metrics import line_metrics
from tillwise.models.return_risk.lists.metrics import LONGEST, mark
from tillwise.models.return_risk.orders import blanks_mean_kept, complete

_IDENTITY = ["order_id", "customer_id", "product_id", "ordered_at"]


def live_line_metrics(scored: pd.DataFrame, orders: pd.DataFrame, history: History) -> Metrics:
    def identified(frame: pd.DataFrame) -> pd.DataFrame:
        lines = complete(frame)[_IDENTITY]
        return lines.assign(copy=lines.groupby(_IDENTITY, dropna=False).cumcount())

    known = identified(orders).assign(returned=_returned(orders))
    lines = identified(scored).assign(return_probability=scored["return_probability"])
    lines = lines.merge(known).dropna(subset=["returned", "return_probability"])
    if lines.empty:
        return {}
    end = pd.concat([known["ordered_at"], orders.get("returned_at")]).max()
    # An undated line counts as settled.
    age = np.nan_to_num(days_before(end, lines["ordered_at"]), nan=np.inf)
    return line_metrics(lines.assign(share_due=history.delay.share_due(age + 1e-6)))


def live_list_metrics(scored: pd.DataFrame, orders: pd.DataFrame, history: History) -> Metrics:
    """Only orders that the model has not seen count."""
    lines = complete(orders)
    fresh = (_returned(orders) == 1) & ~(lines["ordered_at"] < history.as_of)
    returns = lines.loc[
        fresh & lines["customer_id"].isin(scored["customer_id"]), ["customer_id", "product_id"]
    ]
    returns = returns.dropna().drop_duplicates()
    if returns.empty:
        return {}
    rows, customers = pd.factorize(returns["customer_id"])
    products, product_ids = pd.factorize(returns["product_id"])
    listed = scored[scored["customer_id"].isin(customers) & (scored["rank"] <= LONGEST)]
    lists = np.full((len(customers), LONGEST), -1)
    cells = customers.get_indexer(listed["customer_id"]), listed["rank"].to_numpy(int) - 1
    lists[cells] = product_ids.get_indexer(listed["product_id"])
    return mark(lists, rows, products).mean().to_dict()


def _returned(orders: pd.DataFrame) -> pd.Series:
    return orders["returned"].fillna(0) if blanks_mean_kept(orders["returned"]) else orders["returned"]
