"""Turns the orders table, in any of its forms, into purchases that each have an outcome."""

import numpy as np
import pandas as pd

from tillwise.data.frames import Remarks, with_columns
from tillwise.data.strays import FAR_DAYS, FEW_ROWS, FEW_SHARE, drop_strays
from tillwise.errors import InputError
from tillwise.models.return_risk.spec import ORDERS

DAY = np.timedelta64(1, "D")
FAR = pd.Timedelta(days=FAR_DAYS)
LINE_COLUMNS = ["order_id", "customer_id", "product_id", "ordered_at", "price", "quantity"]
_COLUMNS = {column.name: column for column in ORDERS.columns}


def complete(orders: pd.DataFrame) -> pd.DataFrame:
    """Give every column that describes a line, blank where it was absent, and none of the outcomes."""
    lines = with_columns(orders, (_COLUMNS[name] for name in LINE_COLUMNS))
    return lines.assign(quantity=lines["quantity"].fillna(1))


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


def stray_returns(ordered_at: pd.Series, returned_at: pd.Series) -> pd.Series:
    """Mark the return dates far before their order, or far after the last order and all other returns.

    Returns thin out after the last order, so the rule for orders would take a late one for a stray.
    """
    last = ordered_at.max()
    later = pd.Series([last, *returned_at[returned_at > last].sort_values()], dtype=ordered_at.dtype)
    return (returned_at >= later[later.diff() > FAR].min()) | (returned_at < ordered_at - FAR)


def end_of_data(ordered_at: pd.Series, returned_at: pd.Series) -> pd.Timestamp:
    """Find the last order or, if returns run on after it, the last but for the slowest hundredth."""
    latest = returned_at.mask(stray_returns(ordered_at, returned_at)).quantile(0.99, interpolation="lower")
    return ordered_at.max() if pd.isna(latest) else max(ordered_at.max(), latest)


def read_purchases(
    orders: pd.DataFrame, assumed_delay_days: float, remarks: Remarks
) -> tuple[pd.DataFrame, pd.Timestamp]:
    """Give the purchases in time order, and the moment up to which their returns are known.

    `returned_at` is blank exactly where a line has not come back.
    """
    lines = complete(orders)
    if not {"returned", "returned_at"} & set(orders) and not (lines["quantity"] < 0).any():
        raise InputError(
            "orders does not say which lines came back. Give it a 'returned' or 'returned_at' column, or a "
            "'quantity' column in which returns are negative. Name yours with --column orders.returned=NAME."
        )
    lines["returned_at"] = orders["returned_at"] if "returned_at" in orders else np.datetime64("NaT", "us")
    lines["returned"] = orders.get("returned", np.nan)
    lines = lines.sort_values("ordered_at", kind="stable")
    lines = remarks.drop(lines, lines["product_id"].isna(), "orders", "no product_id")
    credits = lines[lines["quantity"] < 0]
    lines = drop_strays(lines.drop(credits.index), "ordered_at", "orders", remarks)
    lines = remarks.drop(lines, lines["quantity"] == 0, "orders", "a quantity of zero")
    lines = remarks.drop(
        lines, lines["price"] < 0, "orders", "a negative price, as on a discount or an adjustment"
    )
    lines = _resolve_flags(_without_placeholders(lines, remarks), remarks)
    if len(credits):
        lines = _apply_credits(lines, credits, remarks)
    if not lines["returned"].any():
        raise InputError(
            "No purchase in orders is marked as returned or matches a return line, so there is nothing to "
            "learn from. Check the 'returned' column, or give a longer history."
        )
    returned_at, end = _resolve_dates(lines, pd.Timedelta(days=assumed_delay_days), remarks)
    lines = lines.assign(returned_at=returned_at).drop(columns="returned").reset_index(drop=True)
    return lines.assign(basket=baskets(lines)), end


def blanks_mean_kept(returned: pd.Series) -> bool:
    """Tell whether a blank flag means kept, as it does where no line says no. Otherwise it means unknown."""
    return not (returned == 0).any()


def _without_placeholders(lines: pd.DataFrame, remarks: Remarks) -> pd.DataFrame:
    """Blank a far return date that many lines share, such as 9999-12-31, which is no slip of the finger."""
    returned_at = lines["returned_at"]
    counts = returned_at[stray_returns(lines["ordered_at"], returned_at)].value_counts()
    placeholders = counts[counts > max(FEW_ROWS, FEW_SHARE * len(lines))]
    for date, count in placeholders.items():
        remarks.note(f"returned_at is {date:%Y-%m-%d} on {count:,} lines, which is read as a blank.")
    return lines.assign(returned_at=returned_at.mask(returned_at.isin(placeholders.index)))


def _resolve_flags(lines: pd.DataFrame, remarks: Remarks) -> pd.DataFrame:
    """Make `returned` agree with `returned_at`, and drop the lines whose outcome is unknown."""
    flag, dated = lines["returned"], lines["returned_at"].notna()
    if refused := int((dated & (flag == 0)).sum()):
        remarks.note(f"{refused:,} lines have a returned_at but returned is no. They count as kept.")
    flag = flag.mask(flag.isna() & dated, 1)
    lines = lines.assign(returned=flag == 1, returned_at=lines["returned_at"].where(flag == 1))
    if blanks_mean_kept(flag):
        return lines
    return remarks.drop(lines, flag.isna(), "orders", "returned is blank, where other lines say yes or no")


def _apply_credits(lines: pd.DataFrame, credits: pd.DataFrame, remarks: Remarks) -> pd.DataFrame:
    """Mark the purchases that a ledger's credit lines, those with a negative quantity, send back."""
    # One dated far before all purchases is mistyped, so its date cannot say which came earlier.
    mistyped = credits["ordered_at"] < lines["ordered_at"].min() - FAR
    at = credits["ordered_at"].mask(mistyped, lines["ordered_at"].max())
    in_order = credits.assign(ordered_at=at).sort_values("ordered_at", kind="stable")
    purchase = _match_credits(lines, in_order)[credits.index]
    matched = purchase >= 0
    first_credit = credits["ordered_at"][matched].groupby(purchase[matched]).min()
    returned_at = lines["returned_at"].fillna(first_credit)
    lines = lines.assign(returned=lines["returned"] | returned_at.notna(), returned_at=returned_at)
    remarks.leave_out("orders", "a return line, recorded on the purchase that it matches", matched.sum())
    remarks.leave_out("orders", "a return line that matches no earlier purchase", (~matched).sum())
    remarks.note(
        f"{len(credits):,} lines have a negative quantity and are read as returns. {matched.sum():,} match "
        f"the buyer's latest earlier purchase of the product, marking {len(first_credit):,} purchases, and "
        f"{(~matched).sum():,} do not match."
    )
    # Keeping them would teach the model that guests return nothing.
    if matched[credits["customer_id"].isna()].mean() < 0.5:
        guest = lines["customer_id"].isna()
        return remarks.drop(lines, guest, "orders", "a guest's purchase, whose return cannot be traced")
    return lines


def _match_credits(purchases: pd.DataFrame, credits: pd.DataFrame) -> pd.Series:
    """Find each credit line's purchase: the index of the buyer's latest of that product, at or before it.

    Both frames are in time order. A guest is known only by the order id. No match gives -1.
    """
    both = pd.concat([purchases, credits], ignore_index=True)
    buyer = ("customer " + both["customer_id"]).fillna("order " + both["order_id"])
    keys = pd.DataFrame(
        {
            "at": both["ordered_at"],
            "buyer": pd.factorize(buyer)[0],
            "product": pd.factorize(both["product_id"])[0],
        }
    )
    bought = keys[: len(purchases)].assign(line=purchases.index).query("buyer >= 0")
    found = pd.merge_asof(keys[len(purchases) :], bought, on="at", by=["buyer", "product"])
    return pd.Series(found["line"].fillna(-1).to_numpy(np.int64), index=credits.index)


def _resolve_dates(
    lines: pd.DataFrame, assumed_delay: pd.Timedelta, remarks: Remarks
) -> tuple[pd.Series, pd.Timestamp]:
    """Date every return, and find the moment at which the data ends."""
    ordered_at, returned_at = lines["ordered_at"], lines["returned_at"]
    if (stray := stray_returns(ordered_at, returned_at)).any():
        remarks.note(
            f"{stray.sum():,} returns are dated far from the orders, such as "
            f"{returned_at[stray].iloc[0]:%Y-%m-%d}. They count as returns that took the usual time."
        )
        returned_at = returned_at.mask(stray)
    # A return dated with no time of day may seem to come before that day's order.
    if len(early := lines[returned_at < ordered_at.dt.normalize()]):
        line = early.iloc[0]
        raise InputError(
            f"returned_at is before ordered_at on {len(early):,} lines of orders, such as product "
            f"{line['product_id']}, ordered {line['ordered_at']} and returned {line['returned_at']}. "
            "Correct or blank those dates."
        )
    if (undated := lines["returned"] & returned_at.isna() & ~stray).any():
        remarks.note(
            f"{undated.sum():,} returns have no returned_at, so they are taken to have come back "
            f"{assumed_delay / DAY:g} days after the order (return_delay_days)."
        )
    if returned_at.notna().any():
        end, usual_delay = end_of_data(ordered_at, returned_at), (returned_at - ordered_at).median()
    else:
        end, usual_delay = ordered_at.max() + assumed_delay, assumed_delay
    returned_at = returned_at.mask(undated, ordered_at + assumed_delay).mask(stray, ordered_at + usual_delay)
    returned_at = returned_at.mask(returned_at < ordered_at, ordered_at).clip(upper=end)
    return returned_at, end + pd.Timedelta(seconds=1)
