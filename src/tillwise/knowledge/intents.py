"""Intents, each an action on a category: those that stores serve, and so those that customers have."""

from collections.abc import Iterator

import pandas as pd

from tillwise.knowledge.triples import describe, later, relate

_STORE_INTENTS = 20  # a store's leading intents pass to its customers; all of them would square the work


def intent_triples(
    stores: pd.DataFrame, products: pd.DataFrame, trade: pd.DataFrame, visits: pd.DataFrame, interests: int
) -> Iterator[pd.DataFrame]:
    if stores["category"].isna().all() and (trade.empty or products["category"].isna().all()):
        return
    served = _served(stores, products, trade)
    yield relate("store serves intent", served["store_id"], served["intent"], served["first"], "rule:intent")
    intents = served.sort_values("first", na_position="first").drop_duplicates("intent")
    yield relate(
        "intent has_object category", intents["intent"], intents["category"], intents["first"], "rule:intent"
    )
    yield describe("intent", intents["intent"], "action", intents["action"], intents["first"], "rule:intent")

    if not visits["store_id"].isin(served["store_id"]).any():
        return
    found = _interests(served, visits, interests)
    yield relate(
        "customer interested_in intent",
        found["customer_id"],
        found["intent"],
        found["known_from"],
        "rule:interest",
        found["share"],
    )


def _served(stores: pd.DataFrame, products: pd.DataFrame, trade: pd.DataFrame) -> pd.DataFrame:
    """Each store's intents and their shares. Its own category weighs as much as all that it sells."""
    sold = _with_action(products, "buy").set_index("product_id")[["action", "category"]]
    sold = sold.reindex(trade["product_id"]).set_axis(trade.index).join(trade).dropna(subset="category")
    sold["share"] = _shares(sold["units"], sold["store_id"])
    own = _with_action(stores, "visit")
    own = own[["store_id", "action", "category"]].assign(
        share=1.0, first=own["known_from"], last=own["known_from"]
    )
    served = (
        pd.concat([sold, own])
        .groupby(["store_id", "action", "category"], as_index=False)
        .agg(share=("share", "sum"), first=("first", "min"), last=("last", "max"))
    )
    return served.assign(
        intent=served["action"] + " " + served["category"],
        share=_shares(served["share"], served["store_id"]),
        last=served.groupby("store_id")["last"].transform("max"),
    )


def _interests(served: pd.DataFrame, visits: pd.DataFrame, keep: int) -> pd.DataFrame:
    """Interest = Σ over stores of (the store's share of the customer's purchases × the intent's share)."""
    leading = (
        served.sort_values("share", ascending=False, kind="stable").groupby("store_id").head(_STORE_INTENTS)
    )
    store_last = leading.groupby("store_id")["last"].max().reindex(visits["store_id"]).set_axis(visits.index)
    known_from = later(visits["last"], store_last).groupby(visits["customer_id"]).max()
    paths = visits[["customer_id", "store_id"]].assign(weight=_shares(visits["count"], visits["customer_id"]))
    paths = paths.merge(leading[["store_id", "intent", "share"]], on="store_id")
    paths["share"] *= paths["weight"]
    found = paths.groupby(["customer_id", "intent"], as_index=False)["share"].sum()
    found = found.sort_values("share", ascending=False, kind="stable").groupby("customer_id").head(keep)
    return found.join(known_from.rename("known_from"), on="customer_id")


def _with_action(rows: pd.DataFrame, default: str) -> pd.DataFrame:
    return rows.assign(action=rows["action"].fillna(default).str.lower()).dropna(subset="category")


def _shares(values: pd.Series, groups: pd.Series) -> pd.Series:
    return values / values.groupby(groups).transform("sum")
