"""Order lines and the orders that they belong to."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd

from tillwise.data.ledger.schema import LINE_COLUMNS, ORDERS, OWN_COLUMNS
from tillwise.data.schema import DTYPES

# If lines came back one by one, so many orders would not all return their first line and no other.
LEAST_ORDERS = 8
_DTYPES = {column.name: DTYPES[column.kind] for column in ORDERS.columns}


def complete(orders: pd.DataFrame) -> pd.DataFrame:
    """Give every column that describes a line, blank where it was absent, and none of the outcomes."""
    columns = {name: column_of(orders, name) for name in LINE_COLUMNS}
    return pd.DataFrame(columns | {"quantity": columns["quantity"].fillna(1)}, copy=False)


def column_of(frame: pd.DataFrame, name: str) -> pd.Series:
    """Give one of the ledger's own columns in its own type, blank if `frame` lacks it."""
    if name not in frame:
        return pd.Series(index=frame.index, dtype=_DTYPES[name])
    values = frame[name]
    return values if values.dtype == _DTYPES[name] else values.astype(_DTYPES[name])


def further_columns(orders: pd.DataFrame, kinds: str = "OfM") -> list[str]:
    """List the columns beyond the ledger's own whose NumPy kind is in `kinds`: text, number or date."""
    return [name for name, dtype in orders.dtypes.items() if name not in OWN_COLUMNS and dtype.kind in kinds]


def baskets(lines: pd.DataFrame) -> np.ndarray:
    """Number each order: by its id, else by customer and time. A guest's bare line stands alone."""
    order = pd.factorize(lines["order_id"])[0]
    customer = pd.factorize(lines["customer_id"])[0]
    moment = pd.factorize(lines["ordered_at"], use_na_sentinel=False)[0]
    within = np.where(order >= 0, order, -1 - np.where(customer >= 0, moment, np.arange(len(lines))))
    return pd.factorize((customer + 1) * 2 * len(lines) + within)[0]


def buyers(lines: pd.DataFrame) -> np.ndarray:
    """Number who placed each line. Each guest's order has a buyer of its own."""
    customer = pd.factorize(lines["customer_id"])[0]
    return pd.factorize(np.where(customer >= 0, customer, -1 - baskets(lines)))[0]


def order_level_columns(orders: pd.DataFrame, basket: np.ndarray) -> list[str]:
    """List the outcomes and further columns that are filled on an order's first line alone."""
    later = pd.Series(basket).duplicated().to_numpy()
    heads = ~later & (np.bincount(basket)[basket] > 1)
    blanks = orders.drop(columns=LINE_COLUMNS, errors="ignore").isna()
    return [
        name for name, blank in blanks.items() if blank[later].all() and (~blank[heads]).sum() >= LEAST_ORDERS
    ]


def fill_orders(orders: pd.DataFrame, basket: np.ndarray, columns: Iterable[str]) -> pd.DataFrame:
    """Give all of an order's lines the value that any of them has in these columns."""
    gapped = [name for name in columns if name in orders and orders[name].hasnans]
    filled = {name: orders[name].fillna(orders[name].groupby(basket).transform("first")) for name in gapped}
    return orders.assign(**filled) if filled else orders


def plain_words(value: object) -> str:
    """Reduce a cell or a header to lower-case words: `PartiallyRefunded`, `wc-refunded`, or 4.0 to `4`."""
    if isinstance(value, float):
        return f"{value:.15g}"
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", str(value)))
    return " ".join(re.findall(r"[^\W_]+", text.casefold())) or text


def worded(values: pd.Series, pattern: str) -> pd.Series:
    """Mark the cells whose `plain_words` hold a match of the pattern."""
    return values.isin([each for each in values.dropna().unique() if re.search(pattern, plain_words(each))])
