"""What parsers share: the style of the table that they read, and their values, faults and notes."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tillwise.data.parsing.cells import TEXT, TIME, Cells, distinct, to_mask

DASHES = ["-", "--", "---", "–", "—", "——", "－", "−"]
# What a spreadsheet shows where a formula fails, in its commonest languages.
_ERRORS = "DIV/0 VALUE REF NUM NULL SPILL CALC ERROR WERT BEZUG ZAHL VALEUR NOMBRE VALOR VALORE WAARDE"
ERROR_CELLS = [
    *(f"#{mark}{name}!" for name in _ERRORS.split() for mark in ("", "¡")),
    *["#NAME?", "#NOM?", "#N/A", "#NV", "#N/D", "#N/B"],
]
_NO_VALUE = pa.array(
    [
        "",
        *DASHES,
        *map(str.lower, ERROR_CELLS),
        "/",
        "n/a",
        "na",
        "nan",
        "nat",
        "null",
        "none",
        "<na>",
        r"\n",
    ],
    TEXT,
)
_PIECE_ROWS = 2**16


@dataclass
class Style:
    """The `set_` fields are the user's word. The `shown_` ones look at every column, when first asked."""

    separator: str
    set_decimal_mark: str | None
    set_date_order: str | None
    shown_decimal_mark: Callable[[], str | None]
    shown_date_orders: Callable[[], set[str]]
    # Gets the decimal_mark, if only the pattern of a column's digits showed it.
    inferred: dict[str, str] = field(default_factory=dict)

    @classmethod
    def plain(cls, separator: str = "") -> "Style":
        """Make a style in which each column speaks for itself alone."""
        return cls(separator, None, None, lambda: None, set)

    @cached_property
    def decimal_mark(self) -> str | None:
        return self.set_decimal_mark or self.shown_decimal_mark()

    @cached_property
    def date_orders(self) -> set[str]:
        return {self.set_date_order} if self.set_date_order else self.shown_date_orders()


@dataclass(frozen=True, eq=False)
class Fault:
    rows: np.ndarray  # true where a cell is at fault
    complaint: str  # follows the cell's text: "is not a number"
    fix: str
    unreadable: bool = False  # the cell is not of this kind at all, so the column may be of another
    foreign: bool = False  # it is in another currency than the rest

    @property
    def stray(self) -> bool:
        """Whether the cells have no value in `Parsed.values`, and so may count as blank."""
        return self.unreadable or self.foreign


@dataclass
class Parsed:
    values: np.ndarray | Cells  # Arrow for text, NumPy for the rest
    faults: list[Fault] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # each follows the column's name
    percent: bool = False  # cells were written with %

    def blame(self, rows: np.ndarray, complaint: str, fix: str, unreadable: bool = False) -> None:
        if rows.any():
            self.faults.append(Fault(rows, complaint, fix, unreadable))

    def blanks(self) -> np.ndarray:
        return (
            np.isnan(self.values) if isinstance(self.values, np.ndarray) else to_mask(self.values.is_null())
        )


def by_spelling(text: Cells, parse: Callable[[pa.Array], Parsed]) -> Parsed:
    """Parse each different spelling once."""
    spellings, codes = distinct(text)
    parsed = parse(spellings)
    unchanged = isinstance(parsed.values, pa.Array) and parsed.values.equals(spellings)
    faults = [replace(fault, rows=fault.rows[codes]) for fault in parsed.faults]
    return replace(parsed, values=text if unchanged else parsed.values.take(codes), faults=faults)


def simplify(text: Cells) -> Cells:
    """Normalise case, digits and spaces, and make null the usual ways to write no value."""
    text = pc.utf8_lower(pc.utf8_trim_whitespace(pc.utf8_normalize(text, "NFKC")))
    return blank_where(pc.is_in(text, _NO_VALUE), text)


def blank_where(condition: Cells, text: Cells) -> Cells:
    return pc.if_else(condition, pa.scalar(None, TEXT), text)


def matches(text: Cells, pattern: str) -> np.ndarray:
    return to_mask(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def cast_if_plain(text: Cells, kind: pa.DataType) -> np.ndarray | None:
    """Read a column that a program wrote, quickly, or give None if any cell is spelled otherwise."""
    stored = kind if kind == TIME else pa.float64()
    values = np.empty(len(text), "M8[us]" if kind == TIME else np.float64)
    # Piece by piece, which stays in the cache, and because Arrow is slow to fail on a whole column.
    for start in range(0, len(text), _PIECE_ROWS):
        try:
            piece = text[start : start + _PIECE_ROWS].cast(kind).cast(stored)
        except pa.ArrowInvalid:
            return None
        values[start : start + _PIECE_ROWS] = piece.to_numpy(zero_copy_only=False)
    return values
