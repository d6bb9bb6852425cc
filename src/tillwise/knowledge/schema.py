"""What the graph may hold, and the table of triples that stores it. Imports nothing heavy."""

from dataclasses import dataclass

from tillwise.data.schema import Column, Table

FORMAT_VERSION = 1

DOMAINS = {
    "entity": ("customer", "merchant", "store", "product", "brand", "trade_area"),
    "concept": ("category", "tag", "intent"),
    "event": ("purchases",),
}
NODE_TYPES = tuple(name for names in DOMAINS.values() for name in names)
# An attribute is a triple too: its predicate is the attribute's name, and its object has one of these types.
LITERAL_TYPES = ("number", "text")
NAMED_TYPES = ("merchant", "brand", "trade_area", "category", "tag")  # known by a name, not by an id
MENTIONED_TYPES = ("merchant", "brand", "category", "tag")


@dataclass(frozen=True)
class Relation:
    subject_type: str
    predicate: str
    object_type: str
    value: str = ""  # what the triple's number means, if it has one


RELATIONS = (
    Relation("store", "near", "store", "kilometres"),
    Relation("store", "possibly_same_as", "store", "kilometres"),
    Relation("store", "branch_of", "merchant"),
    Relation("store", "in_trade_area", "trade_area"),
    Relation("store", "sells", "product"),
    Relation("store", "serves", "intent"),
    Relation("store", "in_category", "category"),
    Relation("store", "tagged", "tag"),
    Relation("product", "made_by", "brand"),
    Relation("product", "in_category", "category"),
    Relation("product", "tagged", "tag"),
    Relation("customer", "tagged", "tag"),
    Relation("customer", "interested_in", "intent", "share of the customer's interest"),
    Relation("intent", "has_object", "category"),
    Relation("customer", "made", "purchases"),
    Relation("purchases", "at_store", "store"),
    Relation("purchases", "at_time", "tag", "purchases"),
    Relation("purchases", "at_place", "tag", "purchases"),
    Relation("purchases", "at_place", "trade_area", "purchases"),
    *(Relation(owner, "mentions", named) for owner in ("store", "product") for named in MENTIONED_TYPES),
)

TRIPLES = Table(
    "graph",
    "The triples.parquet that `tillwise graph build` writes.",
    (
        Column("subject_type", "text"),
        Column("subject", "id"),
        Column("predicate", "text", "A relation, or the name of an attribute."),
        Column("object_type", "text", "A type of node, or `number` or `text` for an attribute."),
        Column("object", "id", "Blank for a number.", blanks=True),
        Column("value", "number", "A numeric attribute, or the relation's measure.", blanks=True),
        Column("known_from", "date", "When the fact could first be known. Blank means always.", blanks=True),
        Column("source", "text", "The table or rule that gave the fact.", optional=True),
    ),
    optional=True,
)
