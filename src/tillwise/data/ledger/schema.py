"""The tables and settings of a ledger. Imports nothing heavy, because specs read it."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field

from tillwise.data.schema import Column, Table
from tillwise.settings import Settings, setting

Code = Annotated[str, Field(coerce_numbers_to_str=True)]  # YAML reads 23444 as a number

ORDERS = Table(
    "orders",
    "A row for each order line, with attributes such as size and colour. Returns are flagged, dated, lines "
    "of their own, or in the table returns.",
    (
        Column("customer_id", "id", "Blank for a guest", blanks=True),
        Column("product_id", "id", blanks=True),
        Column("ordered_at", "date"),
        Column("price", "number", "For one unit", blanks=True),
        Column("returned", "flag", "A flag, a status or an amount refunded", optional=True, blanks=True),
        Column("order_id", "id", "Groups lines into baskets", optional=True, blanks=True),
        Column("quantity", "number", "Negative on a line that records a return", optional=True, blanks=True),
        Column("returned_at", "date", "When the line came back", optional=True, blanks=True),
    ),
    attributes=True,
    ledger=True,
)
RETURNS = Table(
    "returns",
    "A row for each return, if orders does not show them. It needs order_id, or customer_id and product_id.",
    (
        Column("order_id", "id", "The order that the goods came from", optional=True, blanks=True),
        Column("customer_id", "id", optional=True, blanks=True),
        Column("product_id", "id", "Blank if the whole order came back", optional=True, blanks=True),
        Column("returned_at", "date", optional=True, blanks=True),
        Column("quantity", "number", optional=True, blanks=True),
        Column(
            "returned", "flag", "No, or a status such as rejected, to skip it", optional=True, blanks=True
        ),
    ),
    optional=True,
    ledger=True,
)
OWN_COLUMNS = [column.name for column in ORDERS.columns]
LINE_COLUMNS = ["order_id", "customer_id", "product_id", "ordered_at", "price", "quantity"]


class LedgerSettings(Settings):
    returned_values: list[Code] = setting(
        [],
        "The values of the column returned that mean a return. "
        "Empty: yes, an amount, or a word such as refunded.",
    )
    not_products: list[Code] | None = setting(
        None, "The product ids that are postage, fees or adjustments. Empty: told by their codes and names."
    )


def orders_in_place_of(table: str) -> Table:
    """Declare the order lines for a model that makes its own `table` from them, and needs less of them."""
    columns = [replace(c, optional=True) if c.name in ("customer_id", "price") else c for c in ORDERS.columns]
    store = Column("store_id", "id", optional=True, blanks=True)
    help_text = f"A row for each order line, in place of {table}."
    return replace(
        ORDERS, help=help_text, columns=(*columns, store), optional=True, in_place_of=table, synonyms=True
    )
