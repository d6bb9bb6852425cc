"""Sorts a ledger's rows into purchases and returns, and records each return on its purchase."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from tillwise.data.frames import Remarks, require_shared_ids
from tillwise.data.ledger.conventions import Conventions
from tillwise.data.ledger.credits import match_credits, repeated_refunds
from tillwise.data.ledger.dates import without_placeholders
from tillwise.data.ledger.lines import baskets, column_of, complete, fill_orders, further_columns
from tillwise.data.ledger.statuses import never_sold, read_outcomes, stands
from tillwise.errors import InputError

_ADJUSTMENT = "a negative price, as on a discount or an adjustment"


@dataclass(frozen=True)
class Ledger:
    """The rows of `orders` that are goods. Both frames have the ledger's own columns, then the further."""

    purchases: pd.DataFrame  # in time order; `returned` is 1, 0, or blank where that is unknown
    credits: pd.DataFrame  # returns that are rows of their own; `ordered_at` is when they came back

    @classmethod
    def read(
        cls,
        orders: pd.DataFrame,
        conventions: Conventions,
        remarks: Remarks,
        returned_values: Sequence[str] = (),
        whole: bool = True,
    ) -> Self:
        """Sort the rows. `whole` is false for a few lines, which need not show both outcomes."""
        if conventions.order_level:
            orders = fill_orders(orders, _sales(orders, conventions), conventions.order_level)
        lines = pd.concat([complete(orders), orders[further_columns(orders)]], axis=1)
        lines["returned"], lines["returned_at"] = _outcomes(
            orders, conventions, returned_values, remarks, whole
        )
        # Some exports give the quantity net of refunds, and then no longer say how many were bought.
        lines["quantity"] = lines["quantity"].mask((lines["quantity"] == 0) & (lines["returned"] == 1), 1)
        credit, charge = conventions.is_credit(orders), conventions.is_charge(orders)
        if not credit.any() and "order_id" in orders:
            credit = repeated_refunds(lines)
        # A credit with no product may be for the whole of the order that it names.
        unnamed = lines["product_id"].isna().to_numpy() & ~(credit & lines["order_id"].notna().to_numpy())
        reasons = {
            "no product_id": unnamed,
            "postage, a fee or an adjustment": charge & ~unnamed,
            "a quantity of zero": (lines["quantity"].to_numpy() == 0) & ~charge & ~unnamed,
        }
        goods = ~np.any(list(reasons.values()), axis=0)
        reasons["the order was cancelled, or never paid"] = goods & ~credit & never_sold(orders)
        for reason, rows in reasons.items():
            remarks.leave_out("orders", reason, rows.sum())
        goods = ~np.any(list(reasons.values()), axis=0)
        return cls(lines[goods & ~credit].sort_values("ordered_at", kind="stable"), lines[goods & credit])

    def with_credits(self, remarks: Remarks) -> Self:
        """Mark the purchases that the credit lines send back."""
        if self.credits.empty:
            return self
        credits, purchases = self.credits, self.purchases
        found = match_credits(purchases, credits)
        adjusts = self._adjustments(found)
        found, credits = (
            found[~adjusts[found.index].to_numpy()],
            remarks.drop(credits, adjusts, "orders", _ADJUSTMENT),
        )
        matched = credits.index.isin(found.index)
        remarks.leave_out("orders", "a return line, recorded on the purchase that it matches", matched.sum())
        remarks.leave_out("orders", "a return line that matches no earlier purchase", (~matched).sum())
        if len(credits):
            remarks.note(
                f"{len(credits):,} lines are read as returns. {matched.sum():,} match a purchase in the "
                "order that they name, or else the buyer's latest of the product, marking "
                f"{found.nunique():,} purchases, and {(~matched).sum():,} do not match."
            )
        dates = credits["returned_at"].fillna(credits["ordered_at"])
        return replace(
            self, purchases=_marked(purchases, found, dates), credits=credits.assign(matched=matched)
        )

    def with_returns(self, returns: pd.DataFrame, remarks: Remarks, whole: bool = True) -> Self:
        """Mark the purchases that a table of returns lists."""
        key = (
            "order_id"
            if "order_id" in returns and self.purchases["order_id"].notna().any()
            else "customer_id"
        )
        by_buyer = {"customer_id", "product_id"} <= set(returns)
        if key != "order_id" and not by_buyer:
            raise InputError(
                "returns cannot be joined to orders. Give both an order_id, or give returns a customer_id "
                "and a product_id. Name yours with --column returns.order_id=NAME."
            )
        if whole and (not by_buyer or (key == "order_id" and not returns[key].hasnans)):
            require_shared_ids(returns[key], "returns", self.purchases[key], "orders")
        credits = complete(returns).assign(ordered_at=column_of(returns, "returned_at"))
        standing = (credits["quantity"] != 0) & (
            stands(returns["returned"]) if "returned" in returns else True
        )
        credits = remarks.drop(credits, ~standing, "returns", "the return was turned down, or is of nothing")
        found = _within_known_orders(match_credits(self.purchases, credits), self.purchases, credits)
        matched = credits.index.isin(found.index)
        remarks.leave_out("returns", "it matches no earlier purchase", (~matched).sum())
        remarks.note(f"{matched.sum():,} rows of returns mark {found.nunique():,} purchases.")
        purchases = _marked(self.purchases, found, credits["ordered_at"])
        return replace(
            self, purchases=purchases, credits=pd.concat([self.credits, credits.assign(matched=matched)])
        )

    @property
    def traces_guests(self) -> bool:
        """Whether most of the guests' returns were matched. If not, their purchases all look kept."""
        guests = self.credits[self.credits["customer_id"].isna()]
        return guests.empty or guests["matched"].mean() >= 0.5

    def _adjustments(self, found: pd.Series) -> pd.Series:
        """Mark the credits with a negative price that take money off, and send nothing back.

        One for another sum than was paid is a discount if it came with the sale, or if returns are shown
        in another way.
        """
        credits, found = self.credits, found[~found.index.duplicated()]
        bought = (
            self.purchases.loc[found, ["price", "ordered_at"]].set_axis(found.index).reindex(credits.index)
        )
        shown_otherwise = (credits["quantity"] < 0).any() or (self.purchases["returned"] == 1).any()
        in_part = (-credits["price"] / bought["price"] - 1).abs() > 0.01
        with_sale = (credits["ordered_at"] <= bought["ordered_at"]) | shown_otherwise
        priced = (credits["price"] < 0) & (credits["quantity"] > 0)
        return priced & (bought["ordered_at"].isna() | (in_part & with_sale))


def _sales(orders: pd.DataFrame, conventions: Conventions) -> np.ndarray:
    """Number the orders, with their credit lines apart, whose cells are their own."""
    return 2 * baskets(complete(orders)) + conventions.is_credit(orders)


def _outcomes(
    orders: pd.DataFrame,
    conventions: Conventions,
    returned_values: Sequence[str],
    remarks: Remarks,
    whole: bool,
) -> tuple[pd.Series, pd.Series]:
    """Give `returned` and `returned_at`, in agreement."""
    name = "returned" if "returned" in orders else conventions.outcome_column
    said = orders[name] if name in orders and name not in ("returned_at", conventions.type_column) else None
    dates = column_of(orders, "returned_at")
    if said is not None and said.dtype.kind == "M":
        said, dates = None, dates.fillna(said)
    dates = without_placeholders(column_of(orders, "ordered_at"), dates, remarks)
    if said is None:
        return dates.notna().astype(float), dates
    flags, dated = read_outcomes(said, returned_values, remarks, whole), dates.notna()
    flags = flags.mask(dated & said.isna(), 1)
    if refused := int((dated & (flags == 0)).sum()):
        remarks.note(f"{refused:,} lines have a returned_at but returned is no. They count as kept.")
    return flags, dates.where(flags == 1)


def _within_known_orders(found: pd.Series, purchases: pd.DataFrame, returns: pd.DataFrame) -> pd.Series:
    """Drop the matches that lay a return from an unknown order on a purchase in another order."""
    unknown = returns["order_id"].notna() & ~returns["order_id"].isin(purchases["order_id"])
    return found[~(unknown[found.index].to_numpy() & purchases["order_id"][found].notna().to_numpy())]


def _marked(purchases: pd.DataFrame, found: pd.Series, dates: pd.Series) -> pd.DataFrame:
    """Mark the purchases that were `found`, each with the date of its first credit."""
    first = dates[found.index].groupby(found.to_numpy()).min()
    returned = purchases["returned"].mask(purchases.index.isin(found), 1)
    return purchases.assign(returned=returned, returned_at=purchases["returned_at"].fillna(first))
