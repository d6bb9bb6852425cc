"""What the reader does for a ledger alone, before its cells are checked."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from tillwise.data.headers import header_key
from tillwise.data.ledger.schema import OWN_COLUMNS
from tillwise.data.parsing.cells import MIXED, TEXT, Cells, as_text, distinct, to_mask
from tillwise.data.parsing.inference import parse_attribute
from tillwise.data.parsing.parsed import Parsed, Style
from tillwise.data.parsing.text import parse_text
from tillwise.data.raw import Raw
from tillwise.data.schema import Kind

_OF_THE_ORDER = ("order_id", "customer_id", "ordered_at")
GUEST_LEAD = 3
_ITEM = re.compile(r"(lineitem|item|product)(name|title)|item|(商品|宝贝)标题")


def tidy_lines(raw: Raw, positions: Mapping[str, int]) -> Raw:
    """Mend the ways in which platforms leave out a line's product, order or customer."""
    return _guests_blank(_carry_down(_name_missing_ids(raw, positions), positions), positions)


def _carry_down(raw: Raw, positions: Mapping[str, int]) -> Raw:
    """Fill in the order's id, customer and date on the lines that leave them to the order's first.

    A line continues the order above it if it has the same id, or has a product and none of the three.
    """
    cells = {name: raw.columns[positions[name]] for name in _OF_THE_ORDER if name in positions}
    blank = {name: _blanks(column) for name, column in cells.items()}
    if "product_id" not in positions or not any(each.any() for each in blank.values()):
        return raw
    continues = np.zeros(len(raw), bool)
    if "ordered_at" in blank:
        continues = np.all(list(blank.values()), axis=0) & ~_blanks(raw.columns[positions["product_id"]])
    if "order_id" in cells:
        order = distinct(as_text(cells["order_id"]))[1]
        continues[1:] |= (order[1:] == order[:-1]) & ~blank["order_id"][1:]
    rows = np.arange(len(raw))
    first = np.maximum.accumulate(np.where(continues, 0, rows))
    columns, filled = list(raw.columns), np.zeros(len(raw), bool)
    for name, column in cells.items():
        if (taken := blank[name] & ~blank[name][first]).any():
            columns[positions[name]] = column.take(np.where(taken, first, rows))
            filled |= taken
    note = f"{filled.sum():,} lines take their order's id, customer or date from its first line."
    return replace(raw, columns=columns).noting([note]) if filled.any() else raw


def _name_missing_ids(raw: Raw, positions: Mapping[str, int]) -> Raw:
    """Let a line with no product_id go by its item's name, as many shops give only some goods a SKU."""
    named = [
        at for name, at in positions.items() if name not in OWN_COLUMNS and _ITEM.fullmatch(header_key(name))
    ]
    if not named or "product_id" not in positions:
        return raw
    ids, names = (raw.columns[at] for at in (positions["product_id"], named[0]))
    if not (missing := _blanks(ids) & ~_blanks(names)).any():
        return raw
    columns = list(raw.columns)
    columns[positions["product_id"]] = pc.if_else(missing, as_text(names), as_text(ids))
    return replace(raw, columns=columns).noting(
        [f"{missing.sum():,} lines have no product_id, and go by '{raw.headers[named[0]]}'."]
    )


def _guests_blank(raw: Raw, positions: Mapping[str, int]) -> Raw:
    """Take the customer 0 for all guests, as WooCommerce writes them, if it buys far more than any other."""
    if "customer_id" not in positions:
        return raw
    cells = raw.columns[positions["customer_id"]]
    ids, code = distinct(as_text(cells))
    lines, zero = np.bincount(code, minlength=len(ids)), to_mask(pc.equal(ids, "0"))
    if lines[zero].sum() < GUEST_LEAD * max(lines[~zero & to_mask(ids.is_valid())].max(initial=0), 4):
        return raw
    columns = list(raw.columns)
    columns[positions["customer_id"]] = pc.if_else(zero[code], None, as_text(cells))
    return replace(raw, columns=columns).noting(["The customer 0 stands for every guest."])


def _blanks(cells: Cells) -> np.ndarray:
    if cells.type not in (TEXT, MIXED):
        return to_mask(cells.is_null())
    return to_mask(pc.equal(pc.utf8_trim_whitespace(as_text(cells)), ""), blank=True)


def is_loose(name: str) -> bool:
    """Tell whether a column may be of any kind: a further one, or the outcome, which shops word freely."""
    return name == "returned" or name not in OWN_COLUMNS


def parse_loosely(cells: Cells, style: Style) -> tuple[Kind, Parsed]:
    """Read a column as whatever it holds. One that mixes kinds, as the sizes 38, 40 and XL do, is text."""
    kind, parsed = parse_attribute(cells, style)
    return ("text", parse_text(cells, may_be_blank=True)) if parsed.faults else (kind, parsed)
