"""Finds the purchase that each return sends back."""

import numpy as np
import pandas as pd

from tillwise.data.ledger.lines import further_columns
from tillwise.data.strays import FAR_DAYS

_SITTING = pd.Timedelta(hours=1)  # lines that are keyed in within it belong to one sale
_NEVER = pd.Timestamp("2200")


def repeated_refunds(lines: pd.DataFrame) -> np.ndarray:
    """Mark the lines flagged as returned that only repeat an earlier line of their order, as a refund.

    Two sizes of one product look alike too, but they are bought together and either may be kept.
    """
    marked = (lines["returned"] == 1).to_numpy()
    if not marked.any() or not lines["product_id"].duplicated().any():
        return np.zeros(len(lines), bool)
    twins = lines.groupby(["order_id", "product_id"], sort=False)
    again = (twins.cumcount() > 0).to_numpy()
    later = (lines["ordered_at"] > twins["ordered_at"].transform("min") + _SITTING).to_numpy()
    if later.any() and marked[later].mean() > 0.9:
        return marked & later
    if marked.sum() >= 8 and again[marked].mean() > 0.95:
        return marked & again
    return np.zeros(len(lines), bool)


def match_credits(purchases: pd.DataFrame, credits: pd.DataFrame) -> pd.Series:
    """Give the index of each purchase that a credit sends back, indexed by the credit.

    A credit goes to the order that it names, and else to the buyer's latest purchase of the product. One
    without a product is for the whole order. Purchases are in time order.
    """
    # One that is undated, or dated far before all purchases, cannot say which came earlier.
    at = credits["ordered_at"]
    at = at.where(at > purchases["ordered_at"].min() - pd.Timedelta(days=FAR_DAYS), _NEVER)
    credits = credits.assign(ordered_at=at, order_id=_original_orders(purchases, credits))
    credits = credits.sort_values("ordered_at", kind="stable")
    whole = credits["product_id"].isna()
    found, rest = [_whole_orders(purchases, credits[whole])], credits[~whole]
    for match in (_in_own_order, _latest_purchase):
        found.append(match(purchases, rest))
        rest = rest.drop(found[-1].index)
    return pd.concat(found)


def _original_orders(purchases: pd.DataFrame, credits: pd.DataFrame) -> pd.Series:
    """Give the order that each credit names. A credit note with a number of its own may cite it apart."""
    orders = credits["order_id"]
    for name in further_columns(credits, "Of"):
        if name in purchases and purchases[name].isna().all():
            cited = credits[name].dropna().astype("str").str.removesuffix(".0")
            if cited.isin(purchases["order_id"]).mean() > 0.5:
                return cited.reindex(orders.index).fillna(orders)
    return orders


def _same_order(purchases: pd.DataFrame, credits: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Pair each credit with the lines that share its keys, and are neither later nor another's."""
    credits = credits.dropna(subset=keys).reset_index(names="credit")
    named = purchases[purchases["order_id"].isin(credits["order_id"])].reset_index(names="line")
    pairs = credits.merge(named, on=keys, suffixes=("", " bought"))
    ours, theirs = pairs["customer_id"], pairs["customer_id bought"]
    in_time = pairs["ordered_at"] >= pairs["ordered_at bought"].dt.normalize()
    return pairs[in_time & (ours.isna() | theirs.isna() | (ours == theirs))]


def _whole_orders(purchases: pd.DataFrame, credits: pd.DataFrame) -> pd.Series:
    """Match credits for an order. An amount that is less than the order's must be that of one line."""
    if credits.empty:
        return pd.Series(dtype=np.int64, index=credits.index)
    pairs = _same_order(purchases, credits, ["order_id"])
    amount, value = ((pairs[f"price{side}"] * pairs[f"quantity{side}"]).abs() for side in ("", " bought"))
    covered = ~(amount < 0.99 * value.groupby(pairs["credit"]).transform("sum"))
    equal = pd.Series(np.isclose(amount, value), pairs.index)
    return pairs[covered | (equal & (equal.groupby(pairs["credit"]).cumsum() == 1))].set_index("credit")[
        "line"
    ]


def _in_own_order(purchases: pd.DataFrame, credits: pd.DataFrame) -> pd.Series:
    """Match credits within their order: to the line most like them, such as in size, that has units left."""
    if not credits["order_id"].isin(purchases["order_id"]).any():
        return pd.Series(dtype=np.int64, index=credits.index[:0])
    pairs = _same_order(purchases, credits, ["order_id", "product_id"])
    shared = [name for name in further_columns(credits, "Of") if f"{name} bought" in pairs]
    unlike = (pairs["price"].abs() != pairs["price bought"]).astype(int)
    pairs["unlike"] = sum((pairs[name] != pairs[f"{name} bought"] for name in shared), unlike)
    flagged = set(purchases.index[purchases["returned"] == 1])  # a credit may only repeat what a flag says
    left = dict(zip(pairs["line"], pairs["quantity bought"], strict=True))
    choices: dict[tuple[int, float], list[tuple[int, int]]] = {}
    for credit, units, distance, line in pairs[["credit", "quantity", "unlike", "line"]].to_numpy(object):
        choices.setdefault((credit, abs(units)), []).append((distance, line))
    found = {}
    for (credit, units), lines in choices.items():
        found[credit] = min(
            (distance, left[line] <= 0, line not in flagged, line) for distance, line in lines
        )[-1]
        left[found[credit]] -= units
    return pd.Series(found, dtype=np.int64)


def _latest_purchase(purchases: pd.DataFrame, credits: pd.DataFrame) -> pd.Series:
    """Match credits to the customer's latest purchase of the product, at or before them."""
    keys, credits = ["customer_id", "product_id"], credits.dropna(subset="customer_id")
    at = credits["ordered_at"]
    if (at == at.dt.normalize()).all() and (purchases["ordered_at"].dt.hour > 0).any():
        at = at + pd.Timedelta(days=1, microseconds=-1)  # a day with no time may follow that day's order
    bought = purchases.loc[purchases["customer_id"].isin(credits["customer_id"]), [*keys, "ordered_at"]]
    asked = credits[keys].assign(ordered_at=at.astype(bought["ordered_at"].dtype))
    found = pd.merge_asof(asked, bought.reset_index(names="line"), on="ordered_at", by=keys)
    return found["line"].set_axis(credits.index).dropna().astype(np.int64)
