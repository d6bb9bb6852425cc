"""How one shop writes its ledger. It is learned from a whole export, so that a few lines are read alike."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from tillwise.data.frames import Remarks
from tillwise.data.ledger.charges import CHARGE_TYPES, find_charges
from tillwise.data.ledger.lines import baskets, complete, further_columns, order_level_columns, worded
from tillwise.data.ledger.statuses import outcome_column

_PURCHASE_TYPES = (
    r"^(orders?|sales?|purchase|invoice|payment|charge|shipment|sold|verkauf|rechnung|销售|订单)$"
)
_CREDIT_TYPES = r"^((partial |sales )?(refund|return)|credit( note| memo)?|gutschrift|retoure|退货|退款)$"


@dataclass(frozen=True)
class Conventions:
    """The columns and codes that say what each line is."""

    signed: list[str] = field(default_factory=lambda: ["quantity"])  # negative on a credit line
    type_column: str | None = None  # says whether a row is an order, a refund or a fee
    outcome_column: str | None = None  # says whether a line came back, where any column does
    order_level: list[str] = field(default_factory=list)  # filled on an order's first line alone
    not_products: list[str] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        orders: pd.DataFrame,
        names: pd.Series,
        not_products: Sequence[str] | None,
        remarks: Remarks,
        listed_apart: bool = False,
    ) -> Self:
        """Learn them from an export and its products' `names`. `not_products` overrides the codes found.

        `listed_apart` says that its returns come in a table of their own.
        """
        lines = complete(orders)
        charges = find_charges(lines, names) if not_products is None else list(not_products)
        found = cls(
            ["quantity", "price", *_amounts(orders, lines)], _type_column(orders), not_products=charges
        )
        credit = found.is_credit(orders)
        outcome = next((name for name in ("returned", "returned_at") if name in orders or listed_apart), None)
        credited = (credit & ~found.is_charge(orders) & lines["product_id"].notna()).any()
        if outcome is None and not credited and (outcome := outcome_column(orders)):
            remarks.note(f"Column '{outcome}' of orders is read as the column returned.")
        order_level = order_level_columns(orders[~credit], baskets(lines[~credit]))
        if order_level:
            remarks.note(
                f"These columns of orders are filled on an order's first line alone, and count for all its "
                f"lines: {', '.join(order_level)}."
            )
        if charges:
            shown = (f"{code} ({names[code]})" if code in names else code for code in charges[:20])
            remarks.note(
                f"These codes are not products: {', '.join(shown)}{', …' * (len(charges) > 20)}. "
                "To change the list, set not_products."
            )
        return replace(found, outcome_column=outcome, order_level=order_level)

    @property
    def columns(self) -> list[str]:
        """The columns that tell a return, and so describe no purchase."""
        return [name for name in (*self.signed, self.type_column, self.outcome_column) if name]

    def has_outcome_column(self, orders: pd.DataFrame) -> bool:
        return any(name in orders for name in ("returned", "returned_at", self.outcome_column))

    def shows_outcomes(self, orders: pd.DataFrame) -> bool:
        """Tell whether lines say which came back, in a column or by credit lines."""
        return self.has_outcome_column(orders) or bool(
            (self.is_credit(orders) & ~self.is_charge(orders)).any()
        )

    def is_credit(self, orders: pd.DataFrame) -> np.ndarray:
        """Mark the lines that give money back."""
        credit = self._typed(orders, _CREDIT_TYPES)
        for name in self.signed:
            if name in orders and orders[name].dtype.kind in "fi":
                credit = credit | (orders[name].to_numpy() < 0)
        return credit

    def is_charge(self, orders: pd.DataFrame) -> np.ndarray:
        """Mark the lines that are postage, a fee or an adjustment."""
        charge = self._typed(orders, CHARGE_TYPES)
        return (
            charge | orders["product_id"].isin(self.not_products).to_numpy() if self.not_products else charge
        )

    def _typed(self, orders: pd.DataFrame, pattern: str) -> np.ndarray:
        if self.type_column not in orders:
            return np.zeros(len(orders), bool)
        return worded(orders[self.type_column], pattern).to_numpy()


def _amounts(orders: pd.DataFrame, lines: pd.DataFrame) -> list[str]:
    """List the further columns that hold the line's value, and are negative on a few lines."""
    value = (lines["price"] * lines["quantity"]).abs()
    return [
        name
        for name in further_columns(orders, "f")
        if 0 < (orders[name] < 0).mean() < (orders[name] > 0).mean()
        and np.isclose(orders[name].abs(), value, rtol=0.3).mean() > 0.8
    ]


def _type_column(orders: pd.DataFrame) -> str | None:
    """Find the column in which rows are called orders or sales, and others refunds or returns."""
    for name in [*further_columns(orders, "O"), *orders.columns.intersection(["returned"])]:
        if (values := orders[name]).dtype.kind == "O" and values.nunique() <= 20:
            sold, credit = worded(values, _PURCHASE_TYPES), worded(values, _CREDIT_TYPES)
            # A refund that is a row of its own follows a sale of the same product.
            follows = sold.groupby([orders["customer_id"], orders["product_id"]], dropna=False).transform(
                "any"
            )
            if credit.any() and follows[credit].mean() > 0.5:
                return str(name)
    return None
