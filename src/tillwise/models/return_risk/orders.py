"""Turns the orders table, in any of its forms, into purchases that each have an outcome."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from tillwise.data.frames import with_columns
from tillwise.errors import InputError
from tillwise.models.return_risk.ledger import match_returns
from tillwise.models.return_risk.spec import ORDERS

DAY = np.timedelta64(1, "D")
LINE_COLUMNS = ["order_id", "customer_id", "product_id", "ordered_at", "price", "quantity"]
_COLUMNS = {column.name: column for column in ORDERS.columns}


def complete(orders: pd.DataFrame) -> pd.DataFrame:
    """Every column that describes a line, blank where it was absent, and none of the outcomes."""
    lines = with_columns(orders, (_COLUMNS[name] for name in LINE_COLUMNS))
    return lines.assign(quantity=lines["quantity"].fillna(1))


def baskets(lines: pd.DataFrame) -> np.ndarray:
    """A number for each order: by its id, else by customer and time. A guest's bare line stands alone."""
    order = pd.factorize(lines["order_id"])[0]
    customer = pd.factorize(lines["customer_id"])[0]
    moment = pd.factorize(lines["ordered_at"], use_na_sentinel=False)[0]
    within = np.where(order >= 0, order, -1 - np.where(customer >= 0, moment, np.arange(len(lines))))
    return pd.factorize((customer + 1) * 2 * len(lines) + within)[0]


@dataclass
class Purchases:
    """`lines` is in time order, and `returned_at` is blank exactly where a line has not come back."""

    lines: pd.DataFrame
    notes: list[str] = field(default_factory=list)
    left_out: dict[str, int] = field(default_factory=dict)

    def leave_out(self, rows: pd.Series, reason: str) -> None:
        if rows.any():
            self.left_out[reason] = int(rows.sum())
            self.lines = self.lines[~rows]


def read_purchases(orders: pd.DataFrame, assumed_delay_days: float) -> tuple[Purchases, pd.Timestamp]:
    """The purchases, and the moment up to which their returns are known."""
    lines = complete(orders)
    if not {"returned", "returned_at"} & set(orders) and not (lines["quantity"] < 0).any():
        raise InputError(
            "orders does not say which lines came back. Give it a 'returned' or 'returned_at' column, or a "
            "'quantity' column in which returns are negative. Name yours with --column orders.returned=NAME."
        )
    lines["returned_at"] = orders["returned_at"] if "returned_at" in orders else np.datetime64("NaT", "us")
    lines["returned"] = orders.get("returned", np.nan)
    found = Purchases(lines.sort_values("ordered_at", kind="stable"))
    found.leave_out(found.lines["product_id"].isna(), "no product_id")
    credits = found.lines[found.lines["quantity"] < 0]
    found.lines = found.lines.drop(credits.index)
    found.leave_out(found.lines["quantity"] == 0, "a quantity of zero")
    found.leave_out(found.lines["price"] < 0, "a negative price, as on a discount or an adjustment")
    _settle_flags(found)
    if len(credits):
        _apply_credits(found, credits)
    if not found.lines["returned"].any():
        raise InputError(
            "No purchase in orders is marked as returned or matches a return line, so there is nothing to "
            "learn from. Check the 'returned' column, or give a longer history."
        )
    end = _settle_dates(found, pd.Timedelta(days=assumed_delay_days))
    found.lines = found.lines.drop(columns="returned").reset_index(drop=True)
    found.lines["basket"] = baskets(found.lines)
    return found, end


def blanks_mean_kept(returned: pd.Series) -> bool:
    """They do where no line is marked as kept. Beside both marks, a blank means unknown."""
    return not (returned == 0).any()


def _settle_flags(found: Purchases) -> None:
    lines = found.lines
    flag, dated = lines["returned"], lines["returned_at"].notna()
    if refused := int((dated & (flag == 0)).sum()):
        found.notes.append(f"{refused:,} lines have a returned_at but returned is no. They count as kept.")
    flag = flag.mask(flag.isna() & dated, 1)
    found.lines = lines.assign(returned=flag == 1, returned_at=lines["returned_at"].where(flag == 1))
    if not blanks_mean_kept(flag):
        found.leave_out(flag.isna(), "returned is blank, where other lines say yes or no")


def _apply_credits(found: Purchases, credits: pd.DataFrame) -> None:
    purchase = match_returns(found.lines, credits)
    matched = purchase >= 0
    first_credit = credits["ordered_at"][matched].groupby(purchase[matched]).min()
    returned_at = found.lines["returned_at"].fillna(first_credit)
    found.lines = found.lines.assign(
        returned=found.lines["returned"] | returned_at.notna(), returned_at=returned_at
    )
    counts = {
        "a return line, recorded on the purchase that it matches": int(matched.sum()),
        "a return line that matches no earlier purchase": int((~matched).sum()),
    }
    found.left_out |= {reason: count for reason, count in counts.items() if count}
    found.notes.append(
        f"{len(credits):,} lines have a negative quantity and are read as returns. {matched.sum():,} match "
        f"the buyer's latest earlier purchase of the product, marking {len(first_credit):,} purchases, and "
        f"{(~matched).sum():,} do not match."
    )
    # Keeping them would teach the model that guests return nothing.
    if matched[credits["customer_id"].isna()].mean() < 0.5:
        found.leave_out(
            found.lines["customer_id"].isna(), "a guest's purchase, whose return cannot be traced"
        )


def _settle_dates(found: Purchases, assumed_delay: pd.Timedelta) -> pd.Timestamp:
    lines = found.lines
    ordered_at, returned_at = lines["ordered_at"], lines["returned_at"]
    # A return dated with no time of day may seem to come before that day's order.
    if len(early := lines[returned_at < ordered_at.dt.normalize()]):
        line = early.iloc[0]
        raise InputError(
            f"returned_at is before ordered_at on {len(early):,} lines of orders, such as product "
            f"{line['product_id']}, ordered {line['ordered_at']} and returned {line['returned_at']}. "
            "Correct or blank those dates."
        )
    if (undated := lines["returned"] & returned_at.isna()).any():
        found.notes.append(
            f"{undated.sum():,} returns have no returned_at, so they are taken to have come back "
            f"{assumed_delay / DAY:g} days after the order (return_delay_days)."
        )
    # Returns may run on after the last order. The quantile keeps one mistyped year from moving the end.
    latest = returned_at.quantile(0.99, interpolation="lower")
    end = ordered_at.max() + assumed_delay if pd.isna(latest) else max(ordered_at.max(), latest)
    returned_at = returned_at.mask(undated, ordered_at + assumed_delay)
    found.lines = lines.assign(
        returned_at=returned_at.mask(returned_at < ordered_at, ordered_at).clip(upper=end)
    )
    return end + pd.Timedelta(seconds=1)
