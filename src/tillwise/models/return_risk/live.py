"""Measures earlier scores against the outcomes that later orders bring."""

import numpy as np
import pandas as pd

from tillwise.data.frames import Remarks
from tillwise.data.ledger.dates import FAR, end_of_data
from tillwise.data.ledger.lines import complete
from tillwise.data.ledger.purchases import Ledger
from tillwise.data.ledger.schema import OWN_COLUMNS
from tillwise.data.strays import FEW_ROWS, FEW_SHARE, LEAST_DAYS, is_stray
from tillwise.models.contract import Metrics, Tables
from tillwise.models.return_risk.delay import days_before
from tillwise.models.return_risk.evaluation import LONGEST, line_metrics, order_metrics, ranking_metrics
from tillwise.models.return_risk.model import ReturnRiskModel
from tillwise.models.return_risk.orders import with_known_outcomes
from tillwise.models.return_risk.settings import Costs

_IDENTITY = ["order_id", "customer_id", "product_id", "ordered_at"]


def known_outcomes(model: ReturnRiskModel, tables: Tables) -> pd.DataFrame:
    """Give the purchases of `history` and `orders` whose outcomes the tables show, each once."""
    found, returns, remarks = [], tables.get("returns"), Remarks()
    for rows in (tables[name] for name in ("history", "orders") if name in tables):
        blank = rows.filter(["returned", "returned_at"]).isna().all(axis=None)  # as on open orders
        if returns is not None or model.conventions.shows_outcomes(
            rows.dropna(axis=1, how="all") if blank else rows
        ):
            ledger = Ledger.read(
                rows, model.conventions, remarks, model.settings.returned_values, whole=False
            )
            ledger = ledger.with_credits(remarks)
            ledger = ledger if returns is None else ledger.with_returns(returns, remarks, whole=False)
            found.append(_identified(_without_strays(with_known_outcomes(ledger, remarks)[OWN_COLUMNS])))
    return (
        pd.concat(found).drop_duplicates([*_IDENTITY, "copy"], ignore_index=True) if found else pd.DataFrame()
    )


def _identified(lines: pd.DataFrame) -> pd.DataFrame:
    return lines.assign(copy=lines.groupby(_IDENTITY, dropna=False).cumcount())


def live_line_metrics(scored: pd.DataFrame, known: pd.DataFrame, model: ReturnRiskModel) -> Metrics:
    """Measure earlier probabilities against the outcomes that are now `known`."""
    scored = scored.dropna(subset="return_probability")
    lines = _identified(complete(scored)[_IDENTITY]).join(
        scored.filter(["return_probability", "order_return_probability"])
    )
    if (lines := lines.merge(known)).empty:
        return {}
    end = end_of_data(known["ordered_at"], known["returned_at"])
    # An undated line counts as settled.
    age = np.nan_to_num(days_before(end, lines["ordered_at"]), nan=np.inf) + 1e-6
    lines = lines.assign(
        share_due=model.history.delay.share_due(age), order_share_due=model.order_model.delay.share_due(age)
    )
    return line_metrics(lines) | (
        order_metrics(lines, Costs()) if "order_return_probability" in lines else {}
    )


def live_list_metrics(scored: pd.DataFrame, known: pd.DataFrame, model: ReturnRiskModel) -> Metrics:
    """Measure earlier lists against the returns among the orders that the model has not seen."""
    fresh = (known["returned"] == 1) & ~(known["ordered_at"] < model.history.as_of)
    wanted = fresh & known["customer_id"].isin(scored["customer_id"])
    returns = known.loc[wanted, ["customer_id", "product_id"]].dropna().drop_duplicates()
    if returns.empty:
        return {}
    rows, customers = pd.factorize(returns["customer_id"])
    products, product_ids = pd.factorize(returns["product_id"])
    listed = scored[scored["customer_id"].isin(customers) & (scored["rank"] <= LONGEST)]
    lists = np.full((len(customers), LONGEST), -1)
    where = customers.get_indexer(listed["customer_id"]), listed["rank"].to_numpy(int) - 1
    lists[where] = product_ids.get_indexer(listed["product_id"])
    return ranking_metrics(lists, rows, products).mean().to_dict()


def _without_strays(orders: pd.DataFrame) -> pd.DataFrame:
    """Leave out the lines with stray dates, even from a single day's file, in which `is_stray` sees none."""
    dates = orders["ordered_at"]
    far = (dates - dates.median()).abs() > FAR
    lone = (
        far.sum() <= max(FEW_ROWS, FEW_SHARE * len(dates))
        and dates[~far].dt.normalize().nunique() < LEAST_DAYS
    )
    return orders[~(far if lone else is_stray(dates))]
