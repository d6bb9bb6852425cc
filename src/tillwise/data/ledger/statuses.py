"""Reads the column that says whether a line came back: a flag, a status, a date, a quantity or an amount."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tillwise.data.frames import Remarks
from tillwise.data.ledger.lines import baskets, complete, further_columns, plain_words, worded
from tillwise.data.parsing.text import NO, YES
from tillwise.errors import InputError

_RETURN = (
    r"return(ed)?|refund(ed)?|exchanged?|credit(ed| note| memo)|sent back|rto|rma|retoure?n?|retourniert"
    r"|retournée?|geretourneerd|zurückgesendet|(rück|teil)?erstatt\w+|gutschrift|rembours\w+|devuelt[oa]"
    r"|devolvid[oa]|devolución|reembols\w+|reso|rimbors\w+"
)
# The right to a return is not one.
_BACK = (
    rf"(?<!eligible for )(?<!eligible for a )\b({_RETURN})\b(?! (window|period|deadline|eligible|policy)\b)"
    r"|退货|退款|已退|退貨|返品|返金"
)
_APPROVAL = (
    r"approved|accepted|authori[sz]ed|granted|allowed|eligible|returnable|refundable|requested|issued"
    r"|processed|completed|possible|genehmigt|akzeptiert|möglich|acceptée?|aprobad[oa]|aceptad[oa]"
)
_NOT = (
    r"\b(no[nt]?|never|neither|nor|cannot|\w+n t|without|nicht|keine?|ohne|pas|sans) "
    r"((yet|been|be|to|an?|any|for|eligible|de|encore|été|(refund|return|exchang)\w* or) )*"
)
# A "not" denies only the word that follows it. Elsewhere it gives a reason: "Returned, does not fit".
_DENIED = (
    rf"{_NOT}({_RETURN}|{_APPROVAL})\b"
    rf"|^(({_RETURN}) )?no$|^(return )?(not|never) (yet )?received"
    r"|\b(rejected|declined|denied|refused|expired)\b"
    r"|[未无不没][有予可能需法]?(申请|发起|支持)?(退|同意|通过|批准|成功)|未返|拒绝"
)
_NO_MONEY = rf"{_NOT}(refund|credit|(rück)?erstatt|gutschrift|rembours)\w*\b(?! n?or )|[未无不][予]?退款"
_NO_GOODS = rf"{_NOT}(return|sent back|retour)|[未无]需?退货"
# What has happened stays so, whatever else is said: "Returned, open box", "Refunded as expired".
_GOODS_BACK = (
    r"\b(returned|sent back|exchanged|return (received|completed?)|retourniert|zurückgesendet|retournée?"
    r"|geretourneerd|devuelt[oa]|devolvid[oa])\b(?! to (the )?(customer|buyer)| no$)|已退货|退货成功"
)
_MONEY_BACK = r"\b(refunded|credited|(rück)?erstattet|remboursée?)\b(?! no$)|已退款|退款成功"
_NOT_YET = rf"({_NOT}|\b(be|being|wird) )({_RETURN})"
_CALLED_OFF = r"\b(cancell?ed|void(ed)?|storniert|annulée?|cancelad[oa])\b|取消"
_CANCELLED = rf"{_CALLED_OFF}|\b(failed|withdrawn)\b|关闭"
_OPEN = r"\b(request(ed)?|pending|awaiting|open|in progress|initiated|to be|being)\b|申请|[退款货]中"
_UNPAID = r"\b(unpaid|(pending|awaiting) payment|draft|trash)\b|^(?!.*return).*\bexpired\b|待(买家)?付款"
_STATUS_HEADER = r"returned|((order|financial|item|payment) )?status|订单状态"
_MARKS = ("x", "r", "✓", "✔", "√", "*")
_FLAGS = dict.fromkeys(YES.to_pylist(), "returned") | dict.fromkeys(NO.to_pylist(), "kept")
# A cancelled order was never sent, and a request may yet be refused.
_VALUES = {"returned": 1.0, "kept": 0.0, "cancelled or undecided": np.nan}
_OUTCOME_HEADER = r"(is |was |has |qty |quantity |amount |total )?(refund|return)(ed|s)?( \w+)?|.*status"


def outcome_column(orders: pd.DataFrame) -> str | None:
    """Find the one further column that plainly holds the outcome, such as `Refunded` or `Order Status`."""
    found = []
    for name in further_columns(orders):
        words, values = plain_words(name), orders[name]
        if re.fullmatch(_OUTCOME_HEADER, words):
            past = re.search(r"refund|returned|return (date|qty|quantity|flag)", words)
            if worded(values, _BACK).any() if values.dtype.kind == "O" else past:
                found.append(name)
    return found[0] if len(found) == 1 else None


def read_outcomes(
    values: pd.Series, returned_values: Sequence[str], remarks: Remarks, whole: bool = True
) -> pd.Series:
    """Give 1 for a line that came back, 0 for one that was kept, and a blank where that is unknown.

    `whole` is false for a few lines, which need not show both outcomes.
    """
    distinct = values.dropna().unique().tolist()
    if not returned_values and values.dtype.kind == "f" and not set(distinct) <= {0, 1}:
        return _read_amounts(values, remarks, whole)
    wanted = {
        _FLAGS.get(words, words) if values.dtype.kind == "f" else words
        for words in map(plain_words, returned_values)
    }
    meanings = {value: _meaning(plain_words(value), wanted, values.dtype.kind == "f") for value in distinct}
    if returned_values or not all(plain_words(value) in _FLAGS for value in distinct):
        _describe(meanings, remarks, whole)
    flags = values.map({value: _VALUES[meaning] for value, meaning in meanings.items()}).astype(float)
    # Where no line says that it was kept, a blank says so.
    return flags if (flags == 0).any() else flags.mask(values.isna(), 0)


def _meaning(words: str, wanted: set[str], is_number: bool) -> str:
    if words in wanted or (is_number and _FLAGS.get(words) in wanted):
        return "returned"
    if re.search(_BACK, words):
        return "kept" if wanted else _of_a_return(words)
    if re.search(_CANCELLED, words):
        return "cancelled or undecided"
    return "kept" if wanted else _FLAGS.get(words, "returned" if words in _MARKS else "kept")


def _of_a_return(words: str) -> str:
    """Tell what became of a return that the words speak of. The goods decide, and only then the money."""
    happened = re.sub(_NOT_YET, "", words)
    if re.search(_GOODS_BACK, happened):
        return "returned"
    if re.search(_MONEY_BACK, happened) and not re.search(_NO_GOODS, words):
        return "cancelled or undecided" if re.search(_CALLED_OFF, words) else "returned"
    if re.search(f"{_BACK}|^received", of_goods := re.sub(_NO_MONEY, "", words)):
        words = of_goods
    if re.search(f"{_DENIED}|{_CANCELLED}", words):
        return "kept"
    return "cancelled or undecided" if re.search(_OPEN, words) else "returned"


def _meant(values: pd.Series, meaning: str) -> pd.Series:
    return values.isin([v for v in values.dropna().unique() if _of_a_return(plain_words(v)) == meaning])


def _describe(meanings: dict[object, str], remarks: Remarks, whole: bool) -> None:
    def listed(meaning: str | None) -> str:
        values = [value for value, its in meanings.items() if meaning in (its, None)]
        shown = sorted(f"'{value:g}'" if isinstance(value, float) else f"'{value}'" for value in values)
        return ", ".join(shown[:8]) + ", …" * (len(shown) > 8)

    if whole and meanings and not listed("returned"):
        raise InputError(
            f"No value of the column returned is known to mean a return. It holds {listed(None)}. "
            "List those that do in the setting returned_values."
        )
    parts = [f"{listed(meaning)} as {meaning}" for meaning in _VALUES if listed(meaning)]
    remarks.note(f"The column returned is read with {'; '.join(parts)}. To change that, set returned_values.")


def _read_amounts(values: pd.Series, remarks: Remarks, whole: bool) -> pd.Series:
    """Read quantities or amounts refunded. Some ledgers write them all negative."""
    back = values.fillna(0) != 0
    if (whole and back.all()) or values.min() < 0 < values.max():
        raise InputError(
            f"The column returned holds numbers from {values.min():g} to {values.max():g}, which are neither "
            "flags nor amounts refunded. List those that mean a return in the setting returned_values."
        )
    remarks.note("The column returned is read as a quantity or an amount: any but 0 or a blank is a return.")
    return back.astype(float)


def stands(values: pd.Series) -> pd.Series:
    """Mark the rows of a list of returns that were not turned down."""
    if values.dtype.kind != "O":
        return values != 0
    return ~(_meant(values, "kept") | worded(values, f"^({'|'.join(NO.to_pylist())})$"))


def never_sold(orders: pd.DataFrame) -> np.ndarray:
    """Mark the lines of orders that were cancelled or never paid. One closed by a refund was sold."""
    closed, refunded, dated = (np.zeros(len(orders), bool) for _ in range(3))
    for name, values in orders.items():
        if values.dtype.kind == "M" and re.fullmatch(r"cancell?ed (at|on|date)", plain_words(name)):
            dated |= _of_orders(values, orders).notna().to_numpy()
        elif values.dtype.kind == "O" and re.fullmatch(_STATUS_HEADER, plain_words(name)):
            status = _of_orders(values, orders)
            closed |= worded(status, f"{_CANCELLED}|{_UNPAID}").to_numpy()
            standing = _meant(status, "returned") | ~worded(status, _DENIED)
            refunded |= (worded(status, _BACK) & standing).to_numpy()
    return dated | (closed & ~refunded)


def _of_orders(values: pd.Series, orders: pd.DataFrame) -> pd.Series:
    """Give every line its order's value, if the column is filled on first lines alone."""
    if not values.hasnans:
        return values
    basket = baskets(complete(orders))
    later = pd.Series(basket).duplicated().to_numpy()
    return values.groupby(basket).transform("first") if values[later].isna().all() else values
