"""How a model declares its tables. Imports nothing heavy, because DAG parsing reads it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal

from tillwise.errors import InputError

Kind = Literal["id", "text", "number", "flag", "date"]
Columns = dict[str, dict[str, str]]  # table -> our name -> the user's header
# In a frame. A flag is 0 or 1, a date has no time zone, and a blank is NaN or NaT.
DTYPES = {"id": "str", "text": "str", "number": "float64", "flag": "float64", "date": "M8[us]"}


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    help: str = ""
    optional: bool = False  # the column may be absent
    blanks: bool = False  # its cells may be empty
    low: float | None = None
    high: float | None = None
    attribute: bool = False  # no model declares it: it is a further column that had this kind in training
    unused: bool = False  # an attribute that the model did not learn from, which never stops a run


@dataclass(frozen=True)
class Table:
    name: str
    help: str
    columns: tuple[Column, ...]
    optional: bool = False
    # Keep further columns under their own names, as number, flag, date or text. Otherwise they are
    # ignored and listed.
    attributes: bool = False
    unique: tuple[str, ...] = ()  # columns that no two rows may share
    layout: Literal["rows", "conll", "words"] = "rows"
    ledger: bool = False  # it holds order lines or returns, which `data.ledger.cells` helps to read
    in_place_of: str | None = None  # the table that is made from this one, where it is given instead
    synonyms: bool = False  # they are sought even if no required column is missing
    like: str | None = None  # the training table whose headers and types it has, if it is not one itself


def standing_in(tables: Iterable[Table], given: Collection[str]) -> Table | None:
    """Find the table that is given in place of another. Refuses the two together."""
    found = next((table for table in tables if table.in_place_of and table.name in given), None)
    if found and found.in_place_of in given:
        raise InputError(
            f"Give {found.in_place_of} or {found.name}, and not both: one is made from the other."
        )
    return found


def with_made(tables: Iterable[Table], given: Collection[str]) -> set[str]:
    """Name the tables that are given, and any that is made from one."""
    ledger = standing_in(tables, given)
    return {*given, ledger.in_place_of} if ledger and ledger.in_place_of else {*given}
