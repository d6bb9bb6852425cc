"""Turns the orders table, in any of its forms, into purchases that each have an outcome."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from tillwise.data.frames import Remarks
from tillwise.data.ledger.charges import names_of
from tillwise.data.ledger.conventions import Conventions
from tillwise.data.ledger.dates import date_returns
from tillwise.data.ledger.purchases import Ledger
from tillwise.data.strays import drop_strays
from tillwise.errors import InputError

UNKNOWN = "returned is blank, cancelled or undecided, where other lines say yes or no"
UNTRACED = "a guest's purchase, whose return cannot be traced"


def read_purchases(
    orders: pd.DataFrame,
    assumed_delay_days: float,
    remarks: Remarks,
    conventions: Conventions | None = None,
    returns: pd.DataFrame | None = None,
    returned_values: Sequence[str] = (),
) -> tuple[pd.DataFrame, pd.Timestamp]:
    """Give the purchases in time order, and the moment up to which their returns are known.

    `returned_at` is blank exactly where a line has not come back. Further columns follow the ledger's own.
    """
    conventions = conventions or Conventions.of(orders, names_of(orders, "product_id"), None, remarks)
    if returns is None and not conventions.shows_outcomes(orders):
        raise InputError(
            "orders does not say which lines came back. Give it a 'returned' or 'returned_at' column, or a "
            "'quantity' column in which returns are negative, or add a table of returns. Name your column "
            "with --column orders.returned=NAME."
        )
    ledger = Ledger.read(orders, conventions, remarks, returned_values)
    ledger = replace(ledger, purchases=drop_strays(ledger.purchases, "ordered_at", "orders", remarks))
    ledger = ledger.with_credits(remarks)
    if returns is not None:
        ledger = ledger.with_returns(returns, remarks)
    lines = with_known_outcomes(ledger, remarks)
    if not lines["returned"].any():
        raise InputError(
            "No purchase in orders is marked as returned or matches a return line, so there is nothing to "
            "learn from. Check the 'returned' column, or give a longer history."
        )
    returned_at, end = date_returns(lines, assumed_delay_days, remarks)
    return lines.assign(returned_at=returned_at).drop(columns="returned").reset_index(drop=True), end


def with_known_outcomes(ledger: Ledger, remarks: Remarks) -> pd.DataFrame:
    """Give the purchases of which the ledger can tell whether they came back."""
    lines = remarks.drop(ledger.purchases, ledger.purchases["returned"].isna(), "orders", UNKNOWN)
    if ledger.traces_guests:
        return lines
    # Keeping them would teach the model that guests return nothing.
    return remarks.drop(lines, lines["customer_id"].isna(), "orders", UNTRACED)
