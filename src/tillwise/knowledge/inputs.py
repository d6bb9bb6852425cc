"""The tables and settings that a graph is built from. Imports nothing heavy."""

from datetime import date
from typing import Literal

from tillwise.data.schema import Column, Kind, Table
from tillwise.settings import Options, setting


def _optional(name: str, kind: Kind, description: str = "", limit: float | None = None) -> Column:
    return Column(name, kind, description, optional=True, blanks=True, low=limit and -limit, high=limit)


_NAME = _optional("name", "text")
_TAGS = _optional("tags", "text", "Short phrases, separated by commas, semicolons or bars.")
_CATEGORY = _optional("category", "text")

TABLES = (
    Table(
        "stores",
        "A row for each store. Further columns become attributes.",
        (
            Column("store_id", "id"),
            _NAME,
            _optional("merchant", "text", "The chain or owner. Where blank, it is inferred from the name."),
            _optional("trade_area", "text", "Where blank, it is inferred from the coordinates."),
            _optional("latitude", "number", limit=90),
            _optional("longitude", "number", limit=180),
            _optional("opened_at", "date", "Where blank, the store is known from its first sale."),
            _CATEGORY,
            _optional("action", "text", "What customers do at a store of this category; `visit` if blank."),
            _TAGS,
        ),
        attributes=True,
        unique=("store_id",),
    ),
    Table(
        "products",
        "A row for each product. Further columns become attributes.",
        (
            Column("product_id", "id"),
            _NAME,
            _optional("brand", "text"),
            _CATEGORY,
            _optional("action", "text", "What customers do to get it, such as `rent`; `buy` if blank."),
            _TAGS,
        ),
        optional=True,
        attributes=True,
        unique=("product_id",),
    ),
    Table(
        "customers",
        "A row for each customer. Further columns become attributes.",
        (Column("customer_id", "id"), _NAME, _TAGS),
        optional=True,
        attributes=True,
        unique=("customer_id",),
    ),
    Table(
        "sales",
        "What each store sold, as store_forecast takes it.",
        (
            Column("store_id", "id"),
            Column("product_id", "id"),
            Column("date", "date"),
            Column("units", "number", blanks=True),
        ),
        optional=True,
    ),
    Table(
        "orders",
        "Who bought where and when: a row for each order or order line.",
        (
            Column("customer_id", "id", blanks=True),
            Column("store_id", "id"),
            Column("ordered_at", "date"),
            _optional("order_id", "id"),
            _optional("product_id", "id"),
            _optional("place", "text", "A label such as `delivery`. Where blank, the store's trade area."),
        ),
        optional=True,
    ),
    Table(
        "mentions",
        "Spans from entity_tagger, in texts whose text_id is a product's or a store's id.",
        (
            Column("text_id", "id"),
            Column("text", "text", "The span's own text."),
            Column("label", "text"),
            _optional("confidence", "number"),
        ),
        optional=True,
    ),
    Table(
        "aliases",
        "Corrections to the linking of names. A spelling given as its own name is kept apart.",
        (
            Column("type", "text", "merchant, brand, trade_area, category or tag."),
            Column("spelling", "text"),
            Column("name", "text"),
        ),
        optional=True,
        unique=("type", "spelling"),
    ),
)


class GraphSettings(Options):
    radius_km: float = setting(3.0, "Stores within this distance are near each other.", gt=0)
    trade_area_km: float = setting(5.0, "The radius of an inferred trade area.", gt=0)
    as_of: date | None = setting(None, "Build from what was known by the end of this day.")
    interests: int = setting(5, "How many intents to keep for each customer.", ge=1, le=20)
    mentions_of: Literal["auto", "product", "store"] = setting("auto", "Whose id a mention's text_id is.")
    mention_types: dict[str, Literal["merchant", "brand", "category", "tag"]] = setting(
        {"merchant": "merchant", "brand": "brand", "category": "category", "product": "category"},
        "The type of node for each of the tagger's labels. Other labels give tags.",
    )
    min_confidence: float = setting(0.5, "Mentions with less confidence are left out.", ge=0, le=1)
