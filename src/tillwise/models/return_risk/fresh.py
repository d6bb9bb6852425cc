"""Reads the `history` and `returns` that come with scoring, and sets them beside what training had."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from tillwise.data.frames import Remarks
from tillwise.data.ledger.credits import match_credits
from tillwise.data.ledger.dates import FAR, date_returns
from tillwise.data.ledger.lines import baskets, column_of, complete
from tillwise.data.ledger.purchases import Ledger
from tillwise.data.ledger.schema import LINE_COLUMNS, OWN_COLUMNS
from tillwise.errors import InputError
from tillwise.models.contract import AGGREGATES, Tables
from tillwise.models.return_risk.delay import DAY
from tillwise.models.return_risk.history import PairIndex
from tillwise.models.return_risk.training_lines import TrainingLines

if TYPE_CHECKING:
    from tillwise.models.return_risk.model import ReturnRiskModel

NEW = -1  # the `row` of a line that training did not have
PAIR = ["customer_id", "product_id"]


@dataclass(frozen=True)
class FreshLines:
    """The orders that the tables tell of, whole, each line once and with its newest outcome."""

    lines: pd.DataFrame  # with each one's `row` among the training lines, and its `was_returned_at` there
    end: pd.Timestamp  # returns are known up to here

    @classmethod
    def read(cls, model: "ReturnRiskModel", tables: Tables) -> Self | None:
        """Give None if the tables hold nothing that training lacked."""
        returns, history = tables.get("returns"), tables.get("history")
        if returns is None and (history is None or history.empty):
            return None
        history = complete(pd.DataFrame()) if history is None else history
        conventions, settings, remarks = model.conventions, model.settings, Remarks()
        if returns is None and conventions.outcome_column and not conventions.shows_outcomes(history):
            raise InputError(
                "history does not say which lines came back, so all would count as kept. Give it the column "
                "that orders had in training, or a 'returned' column, or add a table of returns."
            )
        ledger = Ledger.read(history, conventions, remarks, settings.returned_values, whole=False)
        bought = _usable(ledger.purchases, model)
        bought = bought[OWN_COLUMNS].assign(**model.attributes.of(bought))
        if returns is not None:
            returns = returns.drop(_of_other_purchases(returns, bought, model, tables))
        credits = [complete(each) for each in (ledger.credits, returns) if each is not None and len(each)]
        lines = _beside_training(bought, model.training, credits)
        if lines.empty and returns is not None and "order_id" in returns and model.training.has_ids:
            return None  # the returns are all from orders that are not known
        has_column = conventions.has_outcome_column(history)
        if not has_column:  # so that a credit finds the line that it marked in training
            lines = lines.assign(returned=lines["returned"].mask(lines["was_returned_at"].notna(), 1))
        if credits:
            ledger = replace(ledger, purchases=lines.sort_values("ordered_at", kind="stable"))
            ledger = ledger.with_credits(remarks)
            if returns is not None:
                ledger = ledger.with_returns(returns, remarks, whole=False)
            lines = ledger.purchases
        if (unknown := lines["returned"].isna() & (lines["row"] == NEW)).any():
            lines = lines[~unknown]
        return None if lines.empty else cls._dated(lines, model, has_column)

    @classmethod
    def _dated(cls, lines: pd.DataFrame, model: "ReturnRiskModel", has_column: bool) -> Self | None:
        """Date the outcomes that are news, if there are any. `has_column` says that a column gives them."""
        was, delay_days, remarks = lines["was_returned_at"], model.settings.return_delay_days, Remarks()
        exported_at = date_returns(lines, delay_days, remarks)[1]
        # Only a column can take a return back. A ledger's credit may just lie outside this export.
        taken_back = (lines["returned"] == 0) & (was < exported_at) & has_column
        # Lines that only repeat what training had must not move the end, at which undated lines are scored.
        news = ((lines["row"] == NEW) | ((lines["returned"] == 1) & was.isna()) | taken_back).to_numpy()
        if not news.any():
            return None
        returned_at = was.to_numpy(copy=True)
        returned_at[news], end = date_returns(lines[news], delay_days, remarks)
        if taken_back.any():
            end = max(end, was[taken_back].max() + pd.Timedelta(seconds=1))
        lines = lines.assign(returned_at=returned_at, basket=baskets(lines))
        return cls(lines if model.training else _as_if_trained(lines, model.history.as_of), end)

    def merged(self, training: TrainingLines) -> pd.DataFrame:
        """Give all the lines, old and new, in time order."""
        others = training.lines.drop(self.lines["row"][self.lines["row"] != NEW])
        lines = pd.concat([others, self.lines])[[*LINE_COLUMNS, "returned_at"]]
        lines = lines.sort_values("ordered_at", kind="stable", ignore_index=True)
        return lines.assign(basket=baskets(lines))


def _usable(bought: pd.DataFrame, model: "ReturnRiskModel") -> pd.DataFrame:
    """Leave out a date mistyped far into the future, and guests if training could not trace their returns."""
    at = bought["ordered_at"]
    unusable = (at > max(model.history.as_of, at.median()) + FAR).to_numpy()
    if model.training and not model.training.has_guests and not model.conventions.outcome_column:
        unusable = unusable | bought["customer_id"].isna().to_numpy()
    return bought[~unusable] if unusable.any() else bought


def _beside_training(
    bought: pd.DataFrame, training: TrainingLines, credits: list[pd.DataFrame]
) -> pd.DataFrame:
    """Find each line among the training lines, and add the others that share its order or may be credited."""
    keys = training.order_keys(bought)
    rows, their_keys = training.of_orders(keys)
    row, was = np.full(len(bought), NEW), training.lines["returned_at"].to_numpy()
    if len(rows):
        product = pd.factorize(pd.concat([bought["product_id"], training.lines["product_id"].iloc[rows]]))[0]
        item = pd.factorize(PairIndex.key(pd.factorize(np.append(keys, their_keys))[0], product))[0]
        ours, theirs = (_numbered(each) for each in np.split(item, [len(bought)]))
        row = np.append(rows, NEW)[pd.Index(theirs).get_indexer(ours)]
    was_returned_at = np.full(len(bought), None, "M8[us]")
    was_returned_at[row != NEW] = was[row[row != NEW]]
    bought = bought.assign(row=row, was_returned_at=was_returned_at)
    others = np.setdiff1d(np.concatenate([rows, *map(training.of_returners, credits)]), row)
    if not len(others):
        return bought
    rest = training.lines.iloc[others].rename(columns={"returned_at": "was_returned_at"}).assign(row=others)
    return pd.concat([bought, rest.filter(bought.columns)], ignore_index=True)


def without_order(returns: pd.DataFrame, training: TrainingLines) -> pd.DataFrame:
    """Give the returns that only their customer and product can place, as credits."""
    credits = complete(returns if training.has_ids else returns.filter(PAIR))
    credits = credits.assign(ordered_at=column_of(returns, "returned_at"))
    return credits[credits["order_id"].isna()].dropna(subset=PAIR)


def _of_other_purchases(
    returns: pd.DataFrame, bought: pd.DataFrame, model: "ReturnRiskModel", tables: Tables
) -> pd.Index:
    """Find the returns that would fall on a line of training or `bought`, but are for a later purchase.

    That is a scored line, which would then see its own outcome. With no history, it may also be one that no
    table has: it must be, if no return in training was as slow.
    """
    if (credits := without_order(returns, model.training)).empty:
        return returns.index[:0]
    scored = complete(tables.get(AGGREGATES, pd.DataFrame())).dropna(subset="ordered_at")
    trained = model.training.lines.iloc[model.training.of_returners(credits)]
    # A scored line that training or the history also has must yield to itself there, with or without a time.
    scored["ordered_at"] = scored["ordered_at"].dt.normalize()
    purchases = pd.concat([scored, complete(trained), complete(bought)], ignore_index=True)
    found = match_credits(purchases.sort_values("ordered_at", kind="stable"), credits)
    other, delays = (found < len(scored)).to_numpy(), model.history.delay.days
    if "history" not in tables and len(delays) > 1:
        came_back = credits["ordered_at"].fillna(model.history.as_of)[found.index].to_numpy()
        other = other | ((came_back - purchases["ordered_at"][found].to_numpy()) / DAY > delays[-1])
    return found.index[other]


def _numbered(item: np.ndarray) -> np.ndarray:
    """Tell apart the copies of one product in one order, by their order in the file."""
    order = item.argsort(kind="stable")
    copy = np.empty_like(order)
    copy[order] = np.arange(len(item)) - item[order].searchsorted(item[order])
    return PairIndex.key(item, copy)


def _as_if_trained(lines: pd.DataFrame, as_of: pd.Timestamp) -> pd.DataFrame:
    """For a version that kept no lines, take it that training had all that happened before it ended."""
    row = np.where(lines["ordered_at"] < as_of, 0, NEW)
    return lines.assign(row=row, was_returned_at=lines["returned_at"].where(lines["returned_at"] < as_of))
