"""Sums a ledger up as the table that a model takes: sales by day, or a row of metrics for each product."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from tillwise.data.frames import Remarks
from tillwise.data.ledger.charges import names_of
from tillwise.data.ledger.conventions import Conventions
from tillwise.data.ledger.lines import baskets, buyers, complete, fill_orders
from tillwise.data.ledger.purchases import Ledger
from tillwise.data.ledger.schema import LedgerSettings
from tillwise.data.strays import drop_strays
from tillwise.errors import InputError

Summary = Callable[[pd.DataFrame, LedgerSettings, Remarks], dict[str, pd.DataFrame]]
NO_STORE = "none"  # the store of a line that names none, where others do
TREND_DAYS = 91
WHOLE_DAY = 0.8


def daily_sales(orders: pd.DataFrame, settings: LedgerSettings, remarks: Remarks) -> dict[str, pd.DataFrame]:
    """Give `sales`, gross of returns and write-offs, and the names of `products` if the lines have them."""
    ledger, _, names = _read(orders, settings, remarks)
    lines, stores = ledger.purchases, ["store_id"] if "store_id" in orders else []
    lines = remarks.drop(lines, _still_filling(lines["ordered_at"]), "orders", "its day had not ended")
    lines = lines.assign(date=lines["ordered_at"].dt.normalize()).fillna(dict.fromkeys(stores, NO_STORE))
    sales = lines.groupby([*stores, "product_id", "date"])["quantity"].sum().reset_index(name="units")
    remarks.note(
        f"sales is the units bought each day. The {len(ledger.credits):,} lines of returns and write-offs "
        "are not taken off. Further columns, such as promotions, are read only from a table sales."
    )
    return {"sales": sales} | ({"products": names.reset_index(name="name")} if len(names) else {})


def product_metrics(
    orders: pd.DataFrame, settings: LedgerSettings, remarks: Remarks
) -> dict[str, pd.DataFrame]:
    """Give `products`, with how much, how widely, how loyally and how lately each has sold."""
    ledger, shows_returns, names = _read(orders, settings, remarks)
    ledger = ledger.with_credits(remarks)
    lines = ledger.purchases
    named, age = lines["customer_id"].notna(), (lines["ordered_at"].max() - lines["ordered_at"]).dt.days
    lines = lines.assign(
        order=baskets(lines),
        buyer=buyers(lines),
        value=lines["price"] * lines["quantity"],
        age=age,
        # Where guests' returns cannot be traced, their purchases would all look kept.
        returned=lines["returned"].where(shows_returns & (named | ledger.traces_guests)),
    )
    each = lines.groupby("product_id")
    count, revenue = each["order"].nunique(), each["value"].sum(min_count=1)
    repeats = lines[named].groupby(["product_id", "customer_id"])["order"].nunique() > 1
    window = min(TREND_DAYS, age.max() // 2 + 1)
    now, before = (
        lines["order"].where(age // window == ago).groupby(lines["product_id"]).nunique() for ago in (0, 1)
    )
    metrics = {
        "buyers": each["buyer"].nunique(),
        "orders": count,
        "revenue": revenue,
        "order_value": revenue / count,
        "repeat_rate": repeats.groupby("product_id").mean(),
        "return_rate": each["returned"].mean(),
        "recency_days": each["age"].min(),
        # The added orders keep a product that sold once from being the fastest riser.
        "trend": (now - before) / (now + before + 2),
    }
    remarks.note(
        f"products is made from orders. Its trend compares the last {window} days with those before."
    )
    products = pd.DataFrame(({"name": names} if len(names) else {}) | metrics, count.index)
    return {"products": products.reset_index()}


SUMMARIES: dict[str, Summary] = {"sales": daily_sales, "products": product_metrics}


def _still_filling(times: pd.Series) -> pd.Series:
    """Mark the last day, if it stops at an hour by which the shop has usually had only part of its orders."""
    days = times.dt.normalize()
    clock, last = times - days, days == days.max()
    return last & (days.nunique() > 7 and (clock[~last] <= clock[last].max()).mean() < WHOLE_DAY)


def _read(orders: pd.DataFrame, settings: LedgerSettings, remarks: Remarks) -> tuple[Ledger, bool, pd.Series]:
    """Give the goods that were bought, whether the lines show returns, and the products' names."""
    if "quantity" not in orders:
        remarks.note(
            "orders has no quantity, so each line is one unit. Name yours with --column orders.quantity=NAME."
        )
    orders, names = orders.assign(**complete(orders).drop(columns="order_id")), names_of(orders, "product_id")
    # A few lines cannot show that the store stands on an order's first line alone.
    orders = fill_orders(orders, baskets(complete(orders)), ["store_id"])
    conventions = Conventions.of(orders, names, settings.not_products, remarks)
    ledger = Ledger.read(orders, conventions, remarks, settings.returned_values, whole=False)
    lines = drop_strays(ledger.purchases, "ordered_at", "orders", remarks)
    # Where most lines have a customer and a price, one with neither is stock that was found or counted.
    counted = (lines["price"] == 0) & lines["customer_id"].isna()
    if np.mean((lines["price"] > 0) & lines["customer_id"].notna()) > 0.5:
        lines = remarks.drop(lines, counted, "orders", "no customer and a price of zero, as on a stock count")
    if lines.empty:
        raise InputError("No line of orders is a purchase of a product. " + " ".join(remarks.sentences()))
    return replace(ledger, purchases=lines), conventions.shows_outcomes(orders), names
