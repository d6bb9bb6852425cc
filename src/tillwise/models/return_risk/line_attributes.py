"""Chooses the further columns of orders that were known at checkout, and gives them their types."""

import re
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import bdtr, chdtrc, xlogy

from tillwise.data.frames import Remarks
from tillwise.data.ledger.charges import name_column
from tillwise.data.ledger.conventions import Conventions
from tillwise.data.ledger.lines import further_columns, plain_words
from tillwise.models.return_risk.leaks import CHANCE, MOST_RETURNS_LEFT, find_leaks, groups_of
from tillwise.preprocessing.attributes import folded, sort_attributes

PREFIX = "line:"  # sets an attribute apart from the other columns of the lines
SHIPPED = "shipped"  # of the training lines: false where the goods never left, and so could not come back
MOST_UNSHIPPED = 0.3
MOST_ATTRIBUTES = 30
MOST_SIZES = 50  # a number with no more values, such as a shoe size, is also taken as levels
MOST_EXPLAINED = 0.6  # of the outcome's entropy: no fact known at checkout comes near
_BEFORE = r"\b(prior|previous|prev|past|earlier|before|last|free|policy|window|expected|promised|estimated)\b"
_EVENT = (
    r"\b(refund(ed|s)?|returned|rma|delivered|shipped|dispatched|fulfill?ed|cancell?ed|tracking|chargeback"
    r"|complaint|restock\w*|return (reason|date|code|id|status|qty|quantity|request\w*|initiated|approved))\b"
    r"|退款|退货|签收|收货时间"
)
# These may be known at checkout, as a product's rating or margin is, so the header alone does not decide.
_AFTERMATH = (
    r"\b(reviews?|(?<!credit )rating|stars|feedback|satisfaction|csat|nps|support|tickets|profit|margin)\b"
    r"|评分|评价|利润"
)
_SENT = r"\b(deliver|ship|dispatch|fulfil)|发货|签收"
_PROGRESS = r"\b(status|state|deliver\w*|ship\w*|transit|rating|review|received|return\w*)\b|状态"


@dataclass(frozen=True)
class LineAttributes:
    """The further columns of orders that the model learns from, under the user's headers."""

    numbers: list[str] = field(default_factory=list)
    levels: list[str] = field(default_factory=list)  # a number with few values is in both

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.levels, *self.numbers]))

    @classmethod
    def choose(
        cls,
        purchases: pd.DataFrame,
        lines: pd.DataFrame,
        end: pd.Timestamp,
        conventions: Conventions,
        trust: list[str],
        remarks: Remarks,
    ) -> Self:
        """Choose among the columns of `purchases`, which are `lines` with their further columns."""
        table = purchases[further_columns(purchases)].drop(columns=conventions.columns, errors="ignore")
        usable = sort_attributes(table)
        unused = usable.ignored | {n: "it numbers the rows" for n in usable.numbers if _counts_up(table[n])}
        for key, whose in (("product_id", "products"), ("customer_id", "customers")):
            if name := name_column(purchases, key):
                unused[name] = f"it names the {whose}, and is shown in the report"
        for name, values in table.items():
            dated = values.dtype.kind == "M"
            if values.notna().any() and (dated or name not in unused):
                why = _dated_later(values, lines) if dated else _known_afterwards(values, lines, end)
                if why and name in trust and not dated:
                    remarks.note(f"Column '{name}' of orders is used because trust names it, though {why}.")
                elif why:
                    advice = "" if dated else ". If it was known at checkout, name it in the setting trust"
                    unused[name] = f"{why}, so it is known only afterwards{advice}"
        kept = [name for name in table if name not in unused]
        unused |= dict.fromkeys(kept[MOST_ATTRIBUTES:], f"only the first {MOST_ATTRIBUTES} attributes are")
        remarks.note(*(f"Column '{name}' of orders is not used: {why}." for name, why in unused.items()))
        kept = kept[:MOST_ATTRIBUTES]
        numbers = [name for name in kept if name in usable.numbers]
        return cls(numbers, [n for n in kept if n not in numbers or table[n].nunique() <= MOST_SIZES])

    def of(self, orders: pd.DataFrame) -> dict[str, pd.Series]:
        """Give each attribute as a column of the lines. One that `orders` lacks is blank."""
        columns = {}
        for name in self.names:
            values = orders[name] if name in orders else pd.Series(np.nan, orders.index)
            if name in self.numbers:
                columns[PREFIX + name] = pd.to_numeric(values, errors="coerce").astype(float)
            else:
                code, spellings = pd.factorize(values)
                levels = pd.array(spelled(spellings), dtype="str").take(code, allow_fill=True)
                columns[PREFIX + name] = pd.Series(levels, orders.index)
        return columns


def shipping(purchases: pd.DataFrame, lines: pd.DataFrame, remarks: Remarks) -> dict[str, pd.Series]:
    """Give the column `SHIPPED`, if a date of shipping or delivery is blank on lines that never come back."""
    kept, basket = lines["returned_at"].isna().to_numpy(), lines["basket"].to_numpy()
    for name in further_columns(purchases, "M"):
        dated = purchases[name].notna()
        telling = re.search(_SENT, plain_words(name)) and 1 - MOST_UNSHIPPED < dated.mean() < 1
        if telling and _picks_out(dated.to_numpy(int), kept, basket)[0]:
            remarks.note(
                f"The {(~dated).mean():.1%} of lines with no '{name}' could not come back. They count for "
                "less in training, and the probabilities allow for them."
            )
            return {SHIPPED: dated | ~kept}
    return {}


def spelled(values: pd.Index) -> list[str]:
    """Spell levels so that `L` and `l`, or 38 and `38`, are one."""
    return [f"{each:.15g}" if isinstance(each, float) else folded(each) for each in values.tolist()]


def _counts_up(values: pd.Series) -> bool:
    """Tell whether a number, such as a line's id, only tells the time."""
    return values.nunique() > MOST_SIZES and abs(values.rank().corr(pd.Series(np.arange(len(values))))) > 0.99


def _dated_later(dates: pd.Series, lines: pd.DataFrame) -> str | None:
    return (
        "its dates follow the orders'" if (dates > lines["ordered_at"])[dates.notna()].mean() > 0.5 else None
    )


def _known_afterwards(values: pd.Series, lines: pd.DataFrame, end: pd.Timestamp) -> str | None:
    """Say why a column cannot have been known when the line was ordered, if it cannot."""
    header, returned = plain_words(values.name), lines["returned_at"].notna().to_numpy()
    if re.search(_EVENT, header) and not re.search(_BEFORE, header):
        return "its header names something that follows an order"
    basket = lines["basket"].to_numpy()
    any_returned = (np.bincount(basket, returned) > 0)[basket]
    for group in _groupings(values, lines):
        if _explained(group, returned) > MOST_EXPLAINED or _picks_out(group, returned, basket).any():
            return "it tells which lines came back"
        if _explained(group, any_returned) > MOST_EXPLAINED:
            return "it tells which orders had a return"
    # Goods that cannot be returned never come back either, but a shop does not mark them with a blank.
    group = groups_of(values)
    never = _picks_out(group, ~returned, basket)[group]
    if never[values.isna()].any() or (never.any() and re.search(_PROGRESS, header)):
        return "it marks lines that never come back, as those that were not delivered"
    suspect = re.search(_AFTERMATH, header) and not re.search(_BEFORE, header)
    if suspect and _follows_outcome(group, lines):
        return "its header names something that a return can change, and it differs on returned lines"
    return _summarises_returns(values, lines, end)


def _follows_outcome(group: np.ndarray, lines: pd.DataFrame) -> bool:
    """Tell whether the groups' returns differ within products (chi-squared)."""
    theirs = lines[["customer_id"]].assign(group=group).dropna()
    if theirs["customer_id"].nunique() == len(theirs.drop_duplicates()) < len(theirs):
        return False  # one value for each customer is a trait of theirs
    returned = lines["returned_at"].notna()
    rate = returned.groupby(lines["product_id"]).transform("mean")
    excess, variance = np.bincount(group, returned - rate), np.bincount(group, rate * (1 - rate))
    return bool(chdtrc(len(excess), np.sum(excess**2 / np.maximum(variance, 1e-9))) < CHANCE)


def _groupings(values: pd.Series, lines: pd.DataFrame) -> list[np.ndarray]:
    """Group the lines by a column's values, and in the ways that would lay bare a refund."""
    filled = values.notna().to_numpy()
    groupings = [groups_of(values), filled.astype(int), values.isin(values.mode()[:1]).to_numpy(int)]
    if values.dtype.kind == "f":  # a net quantity or amount falls short of the line's own
        for whole in (lines["quantity"], lines["quantity"] * lines["price"]):
            groupings.append(groups_of((values / whole.where(whole > 0)).round(2)))
    return groupings


def _explained(group: np.ndarray, outcome: np.ndarray) -> float:
    """Give the share of the outcome's entropy that the groups remove, less what chance would (Akaike)."""

    def entropy(hits: np.ndarray, counts: np.ndarray) -> float:
        rate = hits / np.maximum(counts, 1)
        return -float(np.sum(xlogy(hits, rate) + xlogy(counts - hits, 1 - rate)))

    hits, counts = np.bincount(group, outcome), np.bincount(group)
    total = entropy(hits.sum(), counts.sum())
    return 1 - (entropy(hits, counts) + len(counts)) / total if total else 0.0


def _picks_out(group: np.ndarray, outcome: np.ndarray, basket: np.ndarray) -> np.ndarray:
    """Mark the groups in which nearly every line has the outcome, over too many orders for chance."""
    counts, misses = np.bincount(group), np.bincount(group, ~outcome)
    orders = np.bincount(np.unique(group << 32 | basket) >> 32)
    usual = (misses.sum() - misses) / np.maximum(counts.sum() - counts, 1)
    unlikely = bdtr(np.ceil(misses * orders / np.maximum(counts, 1)), orders, usual) < CHANCE / len(counts)
    return (misses <= MOST_RETURNS_LEFT * usual * counts) & unlikely


def _summarises_returns(values: pd.Series, lines: pd.DataFrame, end: pd.Timestamp) -> str | None:
    """Check a column that repeats one value for each customer, or product, as their own tables are."""
    for key in ("customer_id", "product_id"):
        table = (
            pd.concat([lines[key], values.rename("attribute")], axis=1).dropna(subset=key).drop_duplicates()
        )
        if table[key].is_unique and (leaks := find_leaks(table, key, lines, end)):
            return leaks["attribute"]
    return None
