"""The event domain: one node for each customer's purchases at each store."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tillwise.knowledge.triples import describe, relate

_PAIR = ["customer_id", "store_id"]
_PART_OF_DAY = np.repeat(["night", "morning", "afternoon", "evening", "night"], [5, 7, 5, 5, 2])  # by hour


def purchases_of(orders: pd.DataFrame) -> pd.DataFrame:
    """A row for each purchase. Lines that share an order id, or else a time, are one purchase."""
    known = orders.dropna(subset="customer_id").sort_values(["ordered_at", "place"])
    moment = known["ordered_at"].where(known["order_id"].isna())
    return known.assign(moment=moment).drop_duplicates([*_PAIR, "order_id", "moment"])


def visits_of(purchases: pd.DataFrame) -> pd.DataFrame:
    """How often each customer bought at each store, and the first and last time."""
    return purchases.groupby(_PAIR, as_index=False)["ordered_at"].agg(count="size", first="min", last="max")


def event_triples(purchases: pd.DataFrame, visits: pd.DataFrame, areas: pd.Series) -> Iterator[pd.DataFrame]:
    """`areas` is indexed by store. A count is known only from the last purchase that it includes."""
    events = _event_ids(visits)
    yield relate("customer made purchases", visits["customer_id"], events, visits["first"], "orders")
    yield relate("purchases at_store store", events, visits["store_id"], visits["first"], "orders")
    yield describe("purchases", events, "count", visits["count"], visits["last"], "orders")

    time = purchases["ordered_at"].dt
    labels = [
        ("at_time tag", np.where(time.day_of_week < 5, "weekday", "weekend")),
        ("at_place tag", purchases["place"]),
        ("at_place trade_area", purchases["store_id"].map(areas).where(purchases["place"].isna())),
    ]
    if (time.normalize() != purchases["ordered_at"]).any():  # bare dates are not purchases at midnight
        labels.append(("at_time tag", _PART_OF_DAY[time.hour]))
    for relation, label in labels:
        groups = purchases.assign(label=label).groupby([*_PAIR, "label"], as_index=False)
        counts = groups["ordered_at"].agg(count="size", last="max")
        yield relate(
            f"purchases {relation}",
            _event_ids(counts),
            counts["label"],
            counts["last"],
            "orders",
            counts["count"],
        )


def _event_ids(rows: pd.DataFrame) -> pd.Series:
    """CUSTOMER@STORE, escaped so that no two pairs give one id."""
    return rows["customer_id"].str.replace("%", "%25").str.replace("@", "%40") + "@" + rows["store_id"]
